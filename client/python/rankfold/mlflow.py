"""Logs a job to MLflow. It needs the extra `rankfold[mlflow]`."""

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import rankfold
from rankfold._errors import needs_extra
from rankfold.types import Event, Job, Lineage

with needs_extra("mlflow"):
    import mlflow
    from mlflow.entities import Metric, Param

    from rankfold._mlflow_schema import data_sets, signature_of

__all__ = ["log_job"]

# Tags of the run: which job it holds, the last event that it has, and that it has the model.
_JOB, _SEQUENCE, _MODEL = "rankfold.job", "rankfold.sequence", "rankfold.model_uri"
_STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "cancelled": "KILLED"}
# Those of rankfold[torch]. No index has this package itself, so a logged model carries it.
_REQUIREMENTS = (
    *("googleapis-common-protos>=1.63", "grpcio>=1.62", "protobuf>=4.25", "pyyaml>=6"),
    *("tqdm>=4.66", "safetensors>=0.5", "torch>=2.4", "transformers>=5,<6"),
)


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        # A user's keys may have characters that MLflow refuses in a name.
        if isinstance(value, dict) and key not in ("labels", "label_words"):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _metrics(event: Event) -> list[Any]:
    report = event.progress or event.evaluation or event.ranks
    if report is None or event.time is None:
        return []
    if event.ranks:
        bonds = [rank for layer in event.ranks.layers.values() for rank in layer]
        if not bonds:
            return []
        prefix = "rank."
        values = {"min": min(bonds), "mean": sum(bonds) / len(bonds), "max": max(bonds)}
    else:
        prefix, values = "eval." if event.evaluation else "", dataclasses.asdict(report)
    return [
        Metric(name, value, int(event.time.timestamp() * 1000), report.step)
        for name, value in _leaves(values, prefix)
        if isinstance(value, int | float) and not name.endswith(("step", "total_steps", ".rows"))
    ]


def _log_events(client: rankfold.Client, job: Job, tracker: Any, run: Any) -> None:
    """MLflow cannot take a metric back, so each waits until no crash can supersede it."""
    held: list[Any] = []
    for event in client.events(job.job_id, after=int(run.data.tags.get(_SEQUENCE, 0))):
        held += _metrics(event)
        if event.resume:
            held = [metric for metric in held if metric.step <= event.resume.step]
        if event.checkpoint or (event.state_change and event.state_change.state in _STATUSES):
            tracker.log_batch(run.info.run_id, metrics=held, synchronous=True)
            tracker.set_tag(run.info.run_id, _SEQUENCE, event.sequence, synchronous=True)
            held = []


def _log_lineage(spec: Mapping[str, Any], lineage: Lineage) -> None:
    for context, data_set in data_sets(spec, lineage).items():
        mlflow.log_input(data_set, context)
    tags = {"version": lineage.rankfold_version, "extends": lineage.extends}
    for key in ("train", "eval"):
        tags[f"data.{key}.sha256"] = lineage.data.get(spec["data"].get(key), "")
    for role, model in (("parent", lineage.parent), ("teacher", lineage.teacher)):
        if model:
            tags |= {role: model.name, f"{role}.revision": model.revision}
            tags[f"{role}.sha256"] = " ".join(model.weights.values())
    mlflow.set_tags({f"rankfold.{k}": v for k, v in tags.items() if v}, synchronous=True)


def _log_model(client: rankfold.Client, job: Job, spec: Mapping[str, Any], run_id: str) -> None:
    with tempfile.TemporaryDirectory(prefix="rankfold-") as scratch:
        folder = client.download(job.job_id, Path(scratch, "model"))
        mlflow.log_artifact(str(folder / "result.json"), run_id=run_id)
        base = job.plan.adapter.base if job.plan and job.plan.adapter else None
        # Whoever loads the model can reach the hub, but no folder or job of this user's.
        if base and not base.revision:
            exact = {"output.weights": "fp32"}
            folder = client.export(f"job:{job.job_id}", Path(scratch, "merged"), overrides=exact)
        logged = mlflow.pyfunc.log_model(
            name="model",
            loader_module=__name__,
            data_path=str(folder),
            code_paths=[str(Path(__file__).parent)],
            pip_requirements=list(_REQUIREMENTS),
            signature=signature_of(spec),
        )
    mlflow.set_tag(_MODEL, logged.model_uri, synchronous=True)


def _find_run(tracker: Any, key: str, name: str, experiment: str | None) -> Any:
    if run := mlflow.active_run():
        if tracker.get_run(run.info.run_id).data.tags.get(_JOB, key) == key:
            return run
        raise rankfold.InputError(
            "the active MLflow run holds another job; start a run for each", "INVALID_USAGE"
        )
    if experiment:
        mlflow.set_experiment(experiment)
    found = mlflow.search_runs(filter_string=f"tags.`{_JOB}` = '{key}'", output_format="list")
    if found:
        return mlflow.start_run(run_id=found[0].info.run_id)
    return mlflow.start_run(run_name=name, tags={_JOB: key})


def _check_reader(client: rankfold.Client, job_id: str) -> None:
    """The server asks who may read the job before it looks for a file."""
    with suppress(rankfold.InputError):
        request = {"job_id": job_id, "name": "result.json"}
        next(client._connection.stream("DownloadArtifact", lambda: request))


def log_job(client: rankfold.Client, job_id: str, *, experiment: str | None = None) -> str:
    """Follows a job to its end, logs its parameters, metrics and model, and returns the run's id.

    It logs to the active run if there is one. Otherwise the job has a run of its own, which a
    repeated call goes on with. It raises as `Client.wait` does.
    """
    job = client.get(job_id)
    _check_reader(client, job_id)
    # An id alone may be used again, or on another server.
    key = hashlib.sha256(f"{job_id} {job.create_time}".encode()).hexdigest()
    tracker, own_run, status = mlflow.MlflowClient(), not mlflow.active_run(), "FAILED"
    run_id: str = _find_run(tracker, key, job_id, experiment).info.run_id
    try:
        mlflow.set_tags({_JOB: key, "rankfold.job_id": job_id}, synchronous=True)
        spec = job.plan.spec if job.plan and job.plan.spec else {}
        values = {"method": next(iter(spec.get("method", {})), ""), **dict(_leaves(spec))}
        run = tracker.get_run(run_id)
        # MLflow refuses a new value, which a job has if it resumed with other replicas.
        parameters = [
            Param(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name, value in values.items()
            if name not in run.data.params
        ]
        tracker.log_batch(run_id, params=parameters, synchronous=True)
        if job.plan and job.plan.lineage:
            _log_lineage(spec, job.plan.lineage)
        _log_events(client, job, tracker, run)
        if result := client.wait(job_id).result:
            figures = {
                f"result.{name}": value
                for name, value in _leaves(dataclasses.asdict(result))
                if isinstance(value, int | float)
                and not name.startswith(("spec.", "files.", "format_version"))
            }
            if _MODEL not in run.data.tags:
                mlflow.log_metrics(figures, step=result.steps, synchronous=True)
                if "model.safetensors" in result.files:
                    _log_model(client, job, spec, run_id)
        status = "FINISHED"
    except rankfold.JobCancelledError:
        status = "KILLED"
        raise
    finally:
        if own_run:
            mlflow.end_run(status)
    return run_id


class _Predictor:
    def __init__(self, path: str) -> None:
        self._model = rankfold.torch.load(path)

    def predict(self, model_input: Any) -> list[dict[str, Any]]:
        # The signature has made any input a frame.
        names = dict(enumerate(self._model.columns))
        return self._model.predict(model_input.rename(columns=names))

    def get_raw_model(self) -> Any:
        return self._model


def _load_pyfunc(path: str) -> _Predictor:
    """What mlflow.pyfunc.load_model calls. The model is its files, with no pickle."""
    return _Predictor(path)
