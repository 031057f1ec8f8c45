"""A queue of jobs as Tune's source of trials."""

from collections.abc import Callable
from typing import Any

from ray.tune.search import Searcher

from ....trainables.trial.job import Job
from ....trainables.tune_trainable import TrialConfig
from ...process.interrupts import StopRequest
from ..base import JobQueue


class QueueSearcher(Searcher):
    def __init__(
        self, queue: JobQueue, submit: Callable[[Job], TrialConfig], prune: Callable[[str], None], stop: StopRequest
    ) -> None:
        super().__init__()
        self.queue, self.submit, self.prune, self.stop = queue, submit, prune, stop
        self._keys: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher for `Tuner.restore`, which is never used here.
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        if self.stop or (job := self.queue.next_job()) is None:
            return Searcher.FINISHED if self.stop or self.queue.exhausted else None
        self._keys[trial_id] = job.spec.key
        return self.submit(job)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        # The loop stops itself, so that the run is stored as pruned. Tune's own stop would end the process.
        key = self._keys[trial_id]
        if "value" in result and self.queue.should_prune(key, result["step"], result["value"]):
            self.prune(key)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if key := self._keys.pop(trial_id, None):
            self.queue.job_ended(key)
