"""Progress bars. `shown` may be None: only on a terminal or in a notebook."""

import sys
from typing import Any

from rankfold.types import Event, Job, Waiting

# The bar shows the first of these that an evaluation has.
HEADLINES = {
    "auc": "AUC {:.4f}",
    "perplexity": "perplexity {:.2f}",
    "accuracy": "accuracy {:.2%}",
    "spearman": "Spearman {:.4f}",
    "loss": "eval loss {:.4f}",
}


def _is_shown(shown: bool | None) -> bool:
    if shown is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return shown


def note(text: str, shown: bool | None) -> None:
    if _is_shown(shown):
        print(text, file=sys.stderr)


def _bar(shown: bool | None, **options: Any) -> Any:
    # In a notebook, importing this may print a warning, so not before a bar is wanted.
    from tqdm.auto import tqdm

    return tqdm(disable=not _is_shown(shown), dynamic_ncols=True, **options)


def byte_bar(title: str, total: int, shown: bool | None) -> Any:
    return _bar(
        shown, desc=title, total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False
    )


class JobBar:
    def __init__(self, job: Job, shown: bool | None) -> None:
        # tqdm's own estimate would be misled by the past events, which come all at once.
        layout = "{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}"
        total = job.plan.total_steps if job.plan else 0
        self._bar = _bar(shown, desc=job.job_id, total=total or 1, bar_format=layout, miniters=0)
        self._training = self._quality = ""

    def show(self, news: Event | Waiting) -> None:
        step, status = self._bar.n, ""
        if isinstance(news, Waiting):
            status = f"waiting: {news.message}"
        elif progress := news.progress:
            step, self._training = progress.step, f"loss {progress.loss:.4f}"
            if progress.size and progress.size.core_parameters:
                self._training += f", {progress.size.compression_ratio:.1f}x smaller"
            status = f"{self._bar.format_interval(progress.remaining_seconds)} left"
        elif evaluation := news.evaluation:
            figures = ((form, getattr(evaluation, key, None)) for key, form in HEADLINES.items())
            self._quality = next(form.format(value) for form, value in figures if value is not None)
        elif change := news.state_change:
            status = change.state or ""
            step = self._bar.total if change.state == "succeeded" else step
        elif news.notice and not self._bar.disable:
            self._bar.write(news.notice.message, file=sys.stderr)
        parts = (self._training, self._quality, status)
        self._bar.set_postfix_str(", ".join(filter(None, parts)), refresh=False)
        self._bar.update(step - self._bar.n)
        if isinstance(news, Waiting) or news.state_change:
            self._bar.refresh()

    def close(self) -> None:
        self._bar.close()
