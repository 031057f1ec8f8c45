"""The reported runs as a queue of jobs, in which steps that several runs have in common are trained once.

A job is held back while one that is under way is about to save a state that it can start from. It is held only once for
each state: if that job ends without saving it, all who waited go on from what there is.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ...trainables.store.layout import StateFile
from ...trainables.store.results import Results
from ...trainables.training.trajectory import Trajectory
from ...trainables.trial.job import Job
from ...trainables.trial.sharing import Sharing
from ..planning.branching import Point, branch_points
from .base import JobQueue

STARTS_TRIED = 3


class BranchingQueue(JobQueue):
    def __init__(
        self, jobs: list[Job], trajectories: dict[str, Trajectory], keeping: set[str], results: Results
    ) -> None:
        """A run without a trajectory shares no state. The states of the runs in `keeping` outlast the launch."""
        self.requests = {(job.cpu, job.gpu) for job in jobs}
        self._waiting = {job.spec.key: job for job in jobs}
        self._runs = {job.spec.key: [each.spec.key for each in job.members] for job in jobs}
        """Those of each job."""
        self._trajectories = {key: trajectories[key] for key in chain(*self._runs.values()) if key in trajectories}
        self._keeping, self._results = keeping, results
        self._checkpoints = {key: results.checkpoint_step(key) for key in self._trajectories}
        self._unfinished = Counter(name for each in self._trajectories.values() for name in each.last_steps)
        self._wanted: dict[str, Counter[int]] = defaultdict(Counter)
        """For each name, how many waiting runs keep it up to each step."""
        self._stored: dict[str, dict[tuple[str, StateFile], None]] = defaultdict(dict)
        """For each name, its states in the order in which they were found."""
        self._promised: dict[str, set[Point]] = {}
        """What each run that is under way has still to save."""
        self._not_delivered: set[Point] = set()
        for key in self._trajectories:
            self._count_as_waiting(key, 1)
        for key in results.started_keys():
            self._find_states(key)

    @property
    def exhausted(self) -> bool:
        return not self._waiting

    def expected_starts(self) -> dict[str, int]:
        """The step from which each run will train, if none fails."""
        starts = {key: self._start(key) for key in self._trajectories}
        return starts | {key: max(starts[key], point.step) for key, point in branch_points(self._trajectories).items()}

    def next_job(self) -> Job | None:
        for key in [key for key, points in self._promised.items() if points]:
            self._find_states(key)
        coming = set().union(*self._promised.values()) - self._not_delivered
        free = (job for job in self._waiting if not any(self._is_held(key, coming) for key in self._runs[job]))
        if (chosen := next(free, None)) is None:
            return None
        first, *companions = (
            replace(job, sharing=self._hand_out(job.spec.key)) if job.spec.key in self._trajectories else job
            for job in self._waiting.pop(chosen).members
        )
        return replace(first, companions=tuple(companions))

    def job_ended(self, key: str) -> None:
        for run in self._runs[key]:
            if run in self._trajectories:
                self._run_ended(run)

    def _run_ended(self, key: str) -> None:
        self._find_states(key)
        self._not_delivered |= self._promised.pop(key)
        # The next attempt of a run that failed or was interrupted may need the same states.
        if self._results.record(key):
            for name in self._trajectories[key].last_steps:
                self._unfinished[name] -= 1
                if not self._unfinished[name]:
                    self._delete_temporary_states(name)

    def _hand_out(self, key: str) -> Sharing:
        self._count_as_waiting(key, -1)
        trajectory, start = self._trajectories[key], self._start(key)
        steps = {min(last, own) for name, own in trajectory.last_steps.items() for last in +self._wanted[name]}
        self._promised[key] = {Point(step, trajectory.name_at(step)) for step in steps if step > start}
        return Sharing(trajectory, self._states_for(key)[:STARTS_TRIED], steps, key in self._keeping)

    def _is_held(self, key: str, coming: set[Point]) -> bool:
        if key not in self._trajectories or self._checkpoints[key]:
            return False
        steps = [step for step, name in coming if self._trajectories[key].passes(name, step)]
        return bool(steps) and max(steps) > self._start(key)

    def _start(self, key: str) -> int:
        return self._checkpoints[key] or next((file.step for _, file in self._states_for(key)), 0)

    def _states_for(self, key: str) -> list[tuple[str, StateFile]]:
        """The furthest first. Of two at one step, the later may have been saved because the earlier is unusable."""
        last_steps = self._trajectories[key].last_steps
        found = [each for name, last in last_steps.items() for each in self._stored[name] if each[1].step <= last]
        return sorted(found, key=lambda each: each[1].step)[::-1]

    def _count_as_waiting(self, key: str, change: int) -> None:
        # A run continues from its own checkpoint, so it wants no other's state.
        if not self._checkpoints[key]:
            for name, last in self._trajectories[key].last_steps.items():
                self._wanted[name][last] += change

    def _find_states(self, key: str) -> None:
        for file in self._results.state_files(key):
            self._stored[file.trajectory][key, file] = None
            self._promised.get(key, set()).discard(Point(file.step, file.trajectory))

    def _delete_temporary_states(self, name: str) -> None:
        for key, file in self._stored.pop(name, {}):
            if not file.kept:
                with suppress(OSError):
                    self._results.run_file(key, file).unlink()
