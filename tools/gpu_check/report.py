"""Prints each outcome at once, so that nothing is lost to a later failure."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class Report:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self.failures: list[str] = []

    def seconds_left(self, most: float) -> float:
        """For one part, so that a hang in it leaves time for the others."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("the check's time ran out before this part")
        return min(left, most)

    def check(self, name: str, fault: str = "") -> None:
        print(f"FAILED  {name}\n{fault.rstrip()}" if fault else f"ok      {name}", flush=True)
        if fault:
            self.failures.append(name)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """An exception fails this part alone."""
        try:
            yield
        except Exception as error:
            self.check(name, "".join(traceback.format_exception_only(error)))
