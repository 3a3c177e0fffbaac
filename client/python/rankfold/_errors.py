"""The exceptions. They follow the command's exit codes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2

from rankfold.types import Failure, Job


class RankfoldError(Exception):
    """`reason` is for programs, such as QUEUE_FULL. `fields` are the spec's keys at fault."""

    def __init__(self, message: str, reason: str, fields: Sequence[str] = ()) -> None:
        # All in `args`, so that the exception can be pickled.
        super().__init__(message, reason, fields)
        self.message, self.reason, self.fields = message, reason, list(fields)

    def __str__(self) -> str:
        return f"{self.message} [{self.reason}]"


class InputError(RankfoldError):
    """A bad spec, file, id or argument."""


class NotPermittedError(RankfoldError):
    """No valid token, too low a role, another's job, or a certificate that is not trusted."""


class UnavailableError(RankfoldError):
    """The server is out of reach, or at a limit. Try again later."""


class WaitTimeoutError(RankfoldError, TimeoutError):
    """The job has not ended yet, and goes on."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.reason)


class JobFailedError(RankfoldError):
    job: Job


class JobCancelledError(RankfoldError):
    job: Job


KINDS = {
    "already_exists": InputError,
    "failed_precondition": InputError,
    "invalid_argument": InputError,
    "not_found": InputError,
    "out_of_range": InputError,
    "permission_denied": NotPermittedError,
    "unauthenticated": NotPermittedError,
    "cancelled": UnavailableError,
    "resource_exhausted": UnavailableError,
    "unavailable": UnavailableError,
}


def read_status(status: bytes) -> tuple[Failure, list[str]]:
    """A serialised google.rpc.Status, and the fields that it blames."""
    parsed = status_pb2.Status.FromString(status)
    info, request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in parsed.details:
        if not detail.Unpack(info):
            detail.Unpack(request)
    code = code_pb2.Code.Name(parsed.code)
    failure = Failure(code=code.lower(), reason=info.reason or code, message=parsed.message)
    return failure, [violation.field for violation in request.field_violations]


def from_call(call: Any) -> RankfoldError:
    code = call.code().name
    kind = KINDS.get(code.lower(), RankfoldError)
    status = dict(call.trailing_metadata() or ()).get("grpc-status-details-bin")
    if status is None:
        return kind(call.details() or code, code)
    failure, fields = read_status(status)
    return kind(failure.message, failure.reason, fields)


def field_error(field: str, problem: str, reason: str = "INVALID_SPEC") -> InputError:
    return InputError(f"{field}: {problem}", reason, [field])


def require_success(job: Job) -> Job:
    """For a job that has ended."""
    if job.state == "succeeded":
        return job
    subject = f"job {job.job_id}" if job.job_id else "the call"
    error = (
        JobFailedError(f"{subject} failed: {job.error.message}", job.error.reason)
        if job.error
        else JobCancelledError(f"job {job.job_id} was cancelled", "CANCELLED")
    )
    error.job = job
    raise error


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}; install Rankfold's client with its extra, as rankfold[{name}]",
            name=error.name,
        ) from error
