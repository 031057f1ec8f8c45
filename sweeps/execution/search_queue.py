"""Adaptive searches as a queue of jobs, with Optuna's samplers and its successive-halving pruner."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from ...trainables.store.launches import SearchTrial
from ...trainables.store.records import State
from ...trainables.trial.job import Job
from ..config.search_space import Axis
from ..planning.jobs import JobFactory
from ..planning.search import Search
from .base import Executor, JobQueue

MAX_AT_ONCE_WHILE_SCALING = 8


@dataclass
class _Unfinished:
    """A run, and Optuna's trials that wait for it. There are several if the sampler repeats a setting."""

    entry: SearchTrial
    trials: list[optuna.Trial] = field(default_factory=list)
    reported_step: int = 0


class Study:
    """One search in Optuna. It is rebuilt from the journal, so an interrupted search goes on where it was."""

    def __init__(self, search: Search, skipped: Container[str]) -> None:
        """`skipped` are the keys of runs that this launch must not try again."""
        self.search, self.running = search, 0
        self._distributions = {name: _distribution(axis) for name, axis in search.space.axes.items()}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=_sampler(search), pruner=_pruner(search), direction="minimize")
        self._unfinished: dict[str, _Unfinished] = {}
        self._waiting: list[str] = []
        self._ended: set[str] = set()
        self._skipped = skipped
        for entry in search.trials:
            self._study.enqueue_trial(entry.point)
            self._add(entry, self._study.ask(self._distributions))

    @property
    def exhausted(self) -> bool:
        return not self._waiting and len(self.search.journal) >= self.search.budget

    def next_entry(self, on_new_runs: Callable[[], None]) -> SearchTrial | None:
        """The next run to train. A proposal that needs no training still counts toward the budget."""
        while not self._waiting and not self.exhausted:
            trial = self._study.ask(self._distributions)
            self._add(self.search.add(trial.params), trial)
            on_new_runs()
        return self._unfinished[self._waiting.pop(0)].entry if self._waiting else None

    def should_prune(self, key: str, step: int, value: float | None) -> bool:
        """`value` is None where the metric is undefined on the curves' sample, which is no reason to prune."""
        run = self._unfinished[key]
        # Trials are compared at equal lengths of the stage that is scored.
        spec = self.search.run_at(run.entry.point).spec
        step -= spec.algorithm.first_stage_steps(spec.settings.max_steps)
        # A run that continues from its checkpoint sends its earlier points again.
        if value is None or step <= run.reported_step:
            return False
        run.reported_step = step
        run.trials[0].report(self.search.as_loss(value), step)
        return run.trials[0].should_prune()

    def tell(self, key: str) -> None:
        """A pruned run counts with its last value, and one that diverged or failed as the worst possible."""
        search, run = self.search, self._unfinished.pop(key)
        state, loss = search.results.state(key), search.loss(key)
        if state == State.PRUNED and not run.entry.pruned:
            search.mark_pruned(key)
        if state == State.PRUNED:
            values = list(search.curve(key).values())
            loss = search.as_loss(values[-1]) if values else None
        elif state in (State.DIVERGED, State.FAILED):
            loss = math.inf
        self._ended.add(key)
        for trial in run.trials:
            self._study.tell(trial, loss, TrialState.FAIL if loss is None else TrialState.COMPLETE)

    def _add(self, entry: SearchTrial, trial: optuna.Trial) -> None:
        key, search = entry.key, self.search
        if key in self._unfinished:
            self._unfinished[key].trials.append(trial)
            return
        self._unfinished[key] = _Unfinished(entry, [trial])
        if key in self._ended or key in self._skipped:
            self.tell(key)
        # A run that another search pruned trains again if its curves lack this search's metric.
        elif search.has_ended(entry) or (search.results.state(key) == State.PRUNED and search.curve(key)):
            # The pruner ranks later runs against this one's curve.
            for step, value in search.curve(key).items():
                self.should_prune(key, step, value)
            self.tell(key)
        else:
            self._waiting.append(key)


class SearchQueue(JobQueue):
    """Several searches side by side. It proposes a point only when a slot is free, to learn from all that has ended."""

    def __init__(
        self, searches: list[Search], jobs: JobFactory, executor: Executor, on_new_runs: Callable[[], None]
    ) -> None:
        self.objective = searches[0].options.metric
        resources = [search.example.placement.resources for search in searches]
        self.requests = {(request.cpu, request.gpu) for request in resources}
        self._limit = executor.slots(self.requests) or MAX_AT_ONCE_WHILE_SCALING
        self._studies = [Study(search, executor.errors()) for search in searches]
        self._jobs, self._on_new_runs = jobs, on_new_runs
        self._running: dict[str, list[Study]] = {}

    @property
    def exhausted(self) -> bool:
        return all(study.exhausted for study in self._studies)

    def next_job(self) -> Job | None:
        while len(self._running) < self._limit and not self.exhausted:
            study = min((study for study in self._studies if not study.exhausted), key=lambda study: study.running)
            if entry := study.next_entry(self._on_new_runs):
                study.running += 1
                # Two searches can arrive at the same run, which then trains once for both.
                self._running.setdefault(entry.key, []).append(study)
                if len(self._running[entry.key]) == 1:
                    return self._jobs.job(study.search.run_at(entry.point))
        return None

    def should_prune(self, key: str, step: int, value: float | None) -> bool:
        verdicts = [study.should_prune(key, step, value) for study in self._running[key]]
        return all(verdicts)

    def job_ended(self, key: str) -> None:
        for study in self._running.pop(key):
            study.running -= 1
            study.tell(key)


def _sampler(search: Search) -> optuna.samplers.BaseSampler:
    # A new seed after an interruption, or the sampler would propose its first points again.
    seed = (search.options.seed + len(search.trials)) % 2**32
    if search.options.searcher == "random":
        return optuna.samplers.RandomSampler(seed)
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(3, search.budget // 4)))


def _pruner(search: Search) -> optuna.pruners.BasePruner:
    if search.options.scheduler is None:
        return optuna.pruners.NopPruner()
    grace_steps = search.options.grace_steps or search.example.spec.settings.eval_every
    return optuna.pruners.SuccessiveHalvingPruner(
        min_resource=grace_steps, reduction_factor=search.options.reduction_factor
    )


def _distribution(axis: Axis) -> BaseDistribution:
    if axis.word == "choice":
        return CategoricalDistribution(range(len(axis.values)))
    low, high = axis.values[:2]
    if axis.word.endswith("int"):
        return IntDistribution(int(low), int(high) - 1, log=axis.word.startswith("log"))
    return FloatDistribution(low, high, log=axis.word.startswith("log"))
