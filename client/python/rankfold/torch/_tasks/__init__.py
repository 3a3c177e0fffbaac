"""The registry of tasks. Each has a module here, and no other code asks which task it has."""

from collections.abc import Callable
from pathlib import Path

from rankfold.torch._architectures import Config
from rankfold.torch._tasks._task import Task
from rankfold.torch._tasks.causal_lm import CausalLm
from rankfold.torch._tasks.click_prediction import ClickPrediction
from rankfold.torch._tasks.instruction_tuning import InstructionTuning
from rankfold.torch._tasks.masked_lm import MaskedLm
from rankfold.torch._tasks.multi_label_classification import MultiLabelClassification
from rankfold.torch._tasks.text_classification import TextClassification
from rankfold.torch._tasks.text_regression import TextRegression
from rankfold.torch._tasks.token_classification import TokenClassification

TASKS: dict[str, Callable[[Path, Config], Task]] = {
    "causal_lm": CausalLm,
    "click_prediction": ClickPrediction,
    "instruction_tuning": InstructionTuning,
    "masked_lm": MaskedLm,
    "multi_label_classification": MultiLabelClassification,
    "text_classification": TextClassification,
    "text_regression": TextRegression,
    "token_classification": TokenClassification,
}


def make_task(folder: Path, config: Config) -> Task:
    if (name := config["rankfold"]["task"]) not in TASKS:
        raise ValueError(f"its task {name!r} is from a newer Rankfold")
    return TASKS[name](folder, config)
