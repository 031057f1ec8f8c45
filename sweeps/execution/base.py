"""An executor trains the jobs that a queue gives it. Neither knows what kind the other is."""

from abc import ABC, abstractmethod

from ...trainables.trial.job import Job
from ..planning.runs import Run


class JobQueue(ABC):
    objective: str | None = None
    """The metric that `should_prune` is asked about, at each point of a run's curves."""
    requests: set[tuple[float, float]]
    """The CPUs and the share of a GPU that its jobs ask for."""

    @abstractmethod
    def next_job(self) -> Job | None:
        """None if there is none now. Unless the queue is `exhausted`, one may come after a job ends."""

    @property
    @abstractmethod
    def exhausted(self) -> bool: ...

    def should_prune(self, key: str, step: int, value: float | None) -> bool:
        return False

    def job_ended(self, key: str) -> None:  # noqa: B027
        """`key` is that of the job's own run. The results folder says how it and any companions ended."""


class Executor(ABC):
    gave_up = False
    """It can train nothing more: its nodes did not come, Ray died, or the GPU is unusable."""

    @abstractmethod
    def admit(self, runs: list[Run]) -> None:
        """Say where such runs will train, and refuse those that cannot."""

    @abstractmethod
    def slots(self, requests: set[tuple[float, float]]) -> int:
        """The most trials that can run at once. 0 while no node has room for one."""

    @abstractmethod
    def run(self, queue: JobQueue) -> None:
        """Attempt each job once."""

    @abstractmethod
    def errors(self) -> dict[str, str]:
        """The runs that have failed in this launch, by key."""

    @abstractmethod
    def separated(self) -> dict[str, str]:
        """The runs whose job failed while they trained together, by key, with the cause."""
