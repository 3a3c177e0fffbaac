"""A task for Airflow 3.2 or later that trains a classifier. Its workers need RANKFOLD_SERVER."""

import hashlib
from datetime import timedelta
from typing import Any

from airflow.sdk import dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

import rankfold


@task(retries=5, retry_delay=timedelta(seconds=10))  # type: ignore[untyped-decorator]
def train() -> str:
    context: Any = get_current_context()
    own = context["task_instance"]
    # The same on every try, so a retry attaches. A run's id has characters that a job's cannot.
    name = f"{own.dag_id} {own.task_id} {own.run_id} {own.map_index}"
    job_id = f"airflow-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    spec = {"task": "text_classification", "data": {"train": context["params"]["rows"]}}
    try:
        with rankfold.Client() as client:
            # Each run of the DAG is meant to replace the model of the one before.
            client.run(spec, out=context["params"]["out"], job_id=job_id, overwrite=True)
    except (rankfold.InputError, rankfold.JobFailedError, rankfold.JobCancelledError) as error:
        # Another try would find the same.
        raise AirflowFailException(str(error)) from error
    return job_id


@dag(params={"rows": "/data/reviews.csv", "out": "/data/model"})  # type: ignore[untyped-decorator]
def rankfold_training() -> None:
    train()


rankfold_training()
