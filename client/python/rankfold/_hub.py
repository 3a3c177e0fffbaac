"""Fetches a model's files from Hugging Face's hub, by the command's rules."""

import re
from pathlib import Path

from rankfold._errors import InputError, field_error, needs_extra

WORD = r"[\w-][\w.-]{0,127}"
NAME = re.compile(f"({WORD}/)?{WORD}(@{WORD}(/{WORD})*)?", re.ASCII)


def is_hub_name(name: str) -> bool:
    return bool(NAME.fullmatch(name))


def _http_status(error: BaseException | None) -> int | None:
    """Of the reply that caused this error, if there was one."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return int(response.status_code)
        error = error.__cause__
    return None


class HubModel:
    """Settles on one commit, so that all files come from it.

    It uses the cache alone if the hub is out of reach at the start. huggingface_hub's errors have
    no common base class, since those of its HTTP library pass through.
    """

    def __init__(self, name: str, key: str = "model.pretrained") -> None:
        with needs_extra("hub"):
            import huggingface_hub.constants

        self._hub, self._key = huggingface_hub, key
        self._repository, _, revision = name.partition("@")
        self._commit, self._offline = revision or "main", False
        # None is the user's own, which goes only over TLS.
        self._token = None if self._hub.constants.ENDPOINT.startswith("https:") else False
        try:
            url = self._hub.hf_hub_url(self._repository, "config.json", revision=self._commit)
            self._hub.get_hf_file_metadata(url, token=self._token)
        except Exception as error:
            status = _http_status(error)
            if status and status < 500 and status != 429:
                raise self._fault(
                    f"Hugging Face gives no such model (HTTP {status}); check the name, and set "
                    "HF_TOKEN if it is private or gated"
                ) from error
            self._offline = True
        if not (config := self.get("config.json")):
            if self._hub.constants.HF_HUB_OFFLINE:
                raise self._fault("is not in the cache; unset HF_HUB_OFFLINE, or check the name")
            raise self._unreachable("it is not in the cache")
        self._commit = config.parent.name

    @property
    def commit(self) -> str:
        return self._commit

    def _fault(self, problem: str, reason: str = "MODEL_NOT_FOUND") -> InputError:
        problem = f'"{self._repository}" is not a folder, and {problem}'
        return field_error(self._key, problem, reason)

    def _unreachable(self, detail: str) -> InputError:
        remedy = "check the network, the proxy and HF_ENDPOINT, or set HF_HUB_OFFLINE=1"
        return self._fault(
            f"Hugging Face cannot be reached ({detail}); {remedy}", "HUB_UNREACHABLE"
        )

    def get(self, file: str) -> Path | None:
        """Where the file is in the cache, or None if the model has no such file."""
        try:
            return Path(
                self._hub.hf_hub_download(
                    self._repository,
                    file,
                    revision=self._commit,
                    token=self._token,
                    local_files_only=self._offline,
                )
            )
        except Exception as error:
            if _http_status(error) == 404 or (self._offline and self._can_go_without(file)):
                return None
            raise self._unreachable(f"{file}: {error.__cause__ or error}") from error

    def _can_go_without(self, file: str) -> bool:
        """Without one of a tokenizer's files, texts would get other ids."""
        if self._hub.constants.HF_HUB_OFFLINE or not file.startswith(("tokenizer", "added_tokens")):
            return True
        # The cache also records that a model has no such file.
        cached = self._hub.try_to_load_from_cache(self._repository, file, revision=self._commit)
        return cached is not None
