"""The client of Rankfold, a service that trains models in compressed form.

import rankfold

rankfold.shrink("sentence-transformers/all-MiniLM-L6-v2", frame, size="2MB", out="model")
model = rankfold.torch.load("model")
"""

import importlib
from typing import TYPE_CHECKING

from rankfold._client import Client
from rankfold._errors import (
    InputError,
    JobCancelledError,
    JobFailedError,
    NotPermittedError,
    RankfoldError,
    UnavailableError,
    WaitTimeoutError,
)
from rankfold._one_call import shrink, train
from rankfold.types import Event, Job, Plan

__version__ = "0.1.0"
__all__ = [
    "Client",
    "Event",
    "InputError",
    "Job",
    "JobCancelledError",
    "JobFailedError",
    "NotPermittedError",
    "Plan",
    "RankfoldError",
    "UnavailableError",
    "WaitTimeoutError",
    "shrink",
    "train",
]

if TYPE_CHECKING:
    from rankfold import mlflow as mlflow
    from rankfold import torch as torch
else:

    def __getattr__(name: str) -> object:
        # Each needs an extra, and takes seconds to import.
        if name in ("mlflow", "torch"):
            return importlib.import_module(f"rankfold.{name}")
        raise AttributeError(f"module 'rankfold' has no attribute {name!r}")
