"""Training and shrinking in one call, with or without a server."""

import os
from pathlib import Path
from typing import Any

from rankfold._client import Client, Overrides
from rankfold._connection import StrPath
from rankfold._directory import check_model_is_kept
from rankfold._private_server import PrivateClient
from rankfold._spec import Spec, SpecLike
from rankfold.types import Job


def train(
    spec: SpecLike,
    *,
    out: StrPath,
    overrides: Overrides = None,
    overwrite: bool = False,
    server: str | None = None,
    job_id: str | None = None,
    progress: bool | None = None,
) -> Job:
    """`Client.run` on `server`, else on RANKFOLD_SERVER, else on a private server.

    A private server ends with the call, so an interrupt cancels its job. If the process is killed,
    the same call goes on from a checkpoint.
    """
    if named := server or os.environ.get("RANKFOLD_SERVER"):
        client = Client(named, progress=progress)
    else:
        written = Spec(spec, overrides).message.SerializeToString(deterministic=True)
        client = PrivateClient(os.fsencode(f"{Path(out).absolute()} {job_id} ") + written, progress)
    with client:
        return client.run(spec, out=out, job_id=job_id, overrides=overrides, overwrite=overwrite)


def shrink(
    model: StrPath,
    data: Any,
    *,
    size: int | str,
    out: StrPath,
    speedup: float | None = None,
    eval: Any = None,
    task: str = "text_classification",
    overrides: Overrides = None,
    overwrite: bool = False,
    server: str | None = None,
    job_id: str | None = None,
    progress: bool | None = None,
) -> Job:
    """Runs the job of `rankfold shrink` through `train`. `data` and `eval` are files or tables."""
    check_model_is_kept("shrink", model, out)
    spec = {
        "task": task,
        "model": {"pretrained": model, "pooling": "auto"},
        "data": {"train": data, "eval": eval},
        "method": {"comera": {"target_bytes": size, "target_speedup": speedup}},
        "output": {"weights": "int8", "trim": True},
    }
    # Its masks change in every epoch, so no teacher can answer beforehand.
    if task != "masked_lm":
        spec["distillation"] = {}
    return train(
        spec,
        out=out,
        overrides=overrides,
        overwrite=overwrite,
        server=server,
        job_id=job_id,
        progress=progress,
    )
