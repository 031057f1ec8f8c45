"""`--debug`: train in this process, one job at a time."""

import logging
from dataclasses import replace
from typing import Self

import torch

from ...datasets.core.errors import InputError
from ...trainables.backend.devices import find_gpus
from ...trainables.backend.process_state import process_changed
from ...trainables.code_tracking.user_code import sources_of
from ...trainables.metrics import find
from ...trainables.store.records import HistoryPoint
from ...trainables.store.results import Results
from ...trainables.store.writer import Report, Writer
from ...trainables.trial.attempt import attempt
from ...trainables.trial.job import Job
from ...trainables.trial.stall import Silence
from ..planning.runs import Run
from ..process.driver_guard import raising_on_exit, raising_on_stall
from ..process.interrupts import StopRequest
from .base import Executor, JobQueue

log = logging.getLogger("shiftsweep")


class _WatchedWriter(Writer):
    """Each report shows that the run has not stalled, and is its chance to learn of a Ctrl-C."""

    def __init__(self, results: Results, stop: StopRequest) -> None:
        super().__init__(results.root)
        self._stop, self.silence = stop, Silence(0)

    def report(self, key: str, ticket: int, report: Report) -> bool:
        self.silence.heard()
        return super().report(key, ticket, report) and not self._stop


class InProcess(Executor):
    def __init__(self, results: Results, stop: StopRequest) -> None:
        self.writer, self.stop = _WatchedWriter(results, stop), stop
        self._same_user_code = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.writer.release_all()

    def admit(self, runs: list[Run]) -> None:
        sources = {tuple(sources_of(*run.spec.components)) for run in runs}
        self._same_user_code = len(sources) == 1
        count, reason = find_gpus() if any(run.placement.resources.gpu for run in runs) else (0, "")
        log.info("Training in this process, one run at a time, on the %s. %s", "GPU" if count else "CPU", reason)

    def slots(self, requests: set[tuple[float, float]]) -> int:
        return 1

    def run(self, queue: JobQueue) -> None:
        while not self.stop and not self.gave_up and (job := queue.next_job()):
            if process_changed() and not self._same_user_code:
                raise InputError(
                    "your code changes torch's global hooks or defaults, which would reach the other runs in this "
                    "process. Launch without --debug, or debug one algorithm at a time."
                )
            self._attempt(job, queue)
            queue.job_ended(job.spec.key)

    def errors(self) -> dict[str, str]:
        return self.writer.errors()

    def separated(self) -> dict[str, str]:
        return self.writer.separated()

    def _attempt(self, job: Job, queue: JobQueue) -> None:
        def prune_if_poor(point: HistoryPoint) -> None:
            assert queue.objective is not None
            value = find(point.scores, queue.objective, job.spec.settings.metrics)
            if queue.should_prune(job.spec.key, point.step, value):
                self.writer.prune(job.spec.key)

        # No other run shares the card.
        gpu = 1 if job.gpu and find_gpus()[0] else 0
        with raising_on_exit(), raising_on_stall(job.stall_seconds, stop=self.stop) as self.writer.silence:
            failed = attempt(replace(job, gpu=gpu), self.writer, on_point=prune_if_poor if queue.objective else None)
        if failed and gpu and not _gpu_works():
            log.error("That run has left the GPU unusable in this process. The same command trains the others.")
            self.gave_up = True


def _gpu_works() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
