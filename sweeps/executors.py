"""What trains jobs. `InProcess` is the one behind `--debug`; the other is Ray Tune."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, Self

import torch

from ..trainables.records import Json, Results
from ..trainables.trial import Job, attempt
from ..trainables.writer import Writer
from .interrupts import Signalled, StopRequest
from .sweep_file import Resources

if TYPE_CHECKING:
    from .adaptive import Search
    from .jobs import Jobs

log = logging.getLogger("shiftsweep")


class Executor(Protocol):
    gave_up: bool
    """The nodes that it waited for did not come."""

    def admit(self, requests: list[Resources]) -> None:
        """Say where the runs will train, and refuse a request that cannot be met."""

    def run(self, jobs: list[Job]) -> None:
        """Attempt each job once."""

    def search(self, search: "Search", jobs: "Jobs", on_new_runs: Callable[[], None]) -> None: ...

    def errors(self) -> dict[str, str]: ...


class _SignalAwareWriter(Writer):
    def __init__(self, results: Results, stop: StopRequest) -> None:
        super().__init__(results.root)
        self._stop = stop

    def report(self, key: str, ticket: int, news: Json, history: list[Json] | None, checkpoint: bytes | None) -> bool:
        if self._stop.overdue and self._stop.number:
            raise Signalled(self._stop.number)
        return super().report(key, ticket, news, history, checkpoint) and not self._stop


class InProcess:
    gave_up = False

    def __init__(self, results: Results, stop: StopRequest) -> None:
        self.writer, self.stop = _SignalAwareWriter(results, stop), stop

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.leave_all()

    def admit(self, requests: list[Resources]) -> None:
        gpu = torch.cuda.is_available() and any(request.gpu for request in requests)
        log.info("Training in this process, one run at a time, on the %s.", "GPU" if gpu else "CPU")

    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            if not self.stop:
                # With no neighbours, a run may have the whole card.
                attempt(replace(job, gpu=1 if job.gpu and torch.cuda.is_available() else 0), self.writer)

    def search(self, search: "Search", jobs: "Jobs", on_new_runs: Callable[[], None]) -> None:
        raise AssertionError("`launch` refuses an adaptive search under --debug")

    def errors(self) -> dict[str, str]:
        return self.writer.errors()
