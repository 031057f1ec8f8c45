"""One run as a table sees it."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from ...trainables.metrics import Scores
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import CopyCounts, ImportedPredictions, PlannedRun, PlannedSoup
from ...trainables.store.records import Milestone, Record, Shift, State, StoredSpec, libraries
from ...trainables.store.results import Results
from .errors import not_found

ClassCounts = dict[str, dict[str, list[int]]]
"""Split, then environment, then the examples of each class."""


class RunState(StrEnum):
    """How a run ended, in the words that tables and exports print. Only OK runs count towards a cell's mean."""

    OK = "ok"
    SHORT = "short of the threshold"
    DIVERGED = "diverged"
    MISSING = "missing"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    PRUNED = "pruned"
    FAILED = "failed"


class ExampleSet(NamedTuple):
    """Which examples one environment of one split holds."""

    counts: tuple[tuple[str, int], ...]
    """Each class that it has, by name, with its number of examples."""
    digest: str | None
    """Of each example's id and class, in any order. None without ids."""
    orders: frozenset[str] = frozenset()
    """The digests of `telling_orders`."""

    def may_match(self, other: "ExampleSet") -> bool:
        return self.counts == other.counts and (None in (self.digest, other.digest) or self.digest == other.digest)

    def matches(self, other: "ExampleSet") -> bool:
        """The ids show it, or without them the order of the labels. Equal counts alone show nothing."""
        return self.may_match(other) and bool((self.digest and other.digest) or self.orders & other.orders)


@dataclass(frozen=True)
class ScoredRun:
    """A table needs only the first four fields. The others add to its caption, notes and figures."""

    key: str
    seed: int
    state: RunState
    scores: Scores = field(default_factory=dict)
    """Empty for a run that diverged or is unfinished."""
    step: int | None = None
    penalty_weight: float | None = None
    classes: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    """Empty for data without groups."""
    class_counts: ClassCounts | None = None
    shifts: dict[str, Shift] = field(default_factory=dict)
    """For each test environment of a shift study, in the dataset's order."""
    copies: CopyCounts | None = None
    official_splits: tuple[str, ...] = ()
    spec: StoredSpec | None = None
    """How it was trained, where that is known."""
    milestones: tuple[Milestone, ...] = ()
    is_milestone: bool = False
    """`step` and `scores` are a milestone's, so the logits are in the milestones' file."""
    has_logits: bool = True
    """False if `scores` come from the run's history, at a step whose logits were never stored."""
    finished_at: float = 0
    """Unix time. It tells one training of a key from another."""
    changed_code: tuple[str, ...] = ()
    """Modules that differed between this run's training and the launch."""
    trained_with: dict[str, str] = field(default_factory=dict)
    """The device, the precision and each library's version, as far as they are known."""
    reads_batch: bool = False
    """As in `Record`."""
    refits: bool = False
    """Half of its validation examples refitted the head, so id_valid is the other half."""
    soup: PlannedSoup | None = None
    """Set for a mean of other runs' weights. `spec` is then that of one of them, and `step` their latest."""
    imported: ImportedPredictions | None = None
    """Set for a run from a file of predictions, which has no `spec` and no `step`."""
    examples: dict[str, dict[str, ExampleSet]] = field(default_factory=dict)
    """By split and environment. Only beside imported predictions, where no spec says which examples were scored."""

    @property
    def is_finished(self) -> bool:
        return self.state in (RunState.OK, RunState.SHORT, RunState.DIVERGED)

    @property
    def milestone_names(self) -> list[str]:
        """What `--at` accepts."""
        if not (self.spec and (stop := self.spec.stop)):
            return ["last"]
        return [str(level) for level in [*stop.record_at, stop.threshold]]

    def at(self, name: str | None) -> "ScoredRun":
        """The run as it stood at a milestone: a threshold on the way, or its last step."""
        if name is None or self.state not in (RunState.OK, RunState.SHORT):
            return self
        for milestone in self.milestones:
            if milestone.name == name:
                return replace(
                    self,
                    state=RunState.OK,
                    scores=milestone.scores,
                    step=milestone.step,
                    penalty_weight=milestone.penalty_weight,
                    is_milestone=True,
                )
        if name not in self.milestone_names:
            raise not_found("recorded step", name, self.milestone_names)
        return self


def step_metric(spec: StoredSpec, at: str | None) -> str | None:
    """The metric that chose the step shown, or None if no data chose it."""
    if stop := spec.stop:
        return stop.metric
    return None if at else spec.best


def _trained_with(record: Record) -> dict[str, str]:
    found = {"device": record.provenance.device, "precision": record.spec.settings.get("precision")}
    return {name: value for name, value in (found | libraries(record.provenance.versions)).items() if value}


def read_run(results: Results, planned: PlannedRun) -> ScoredRun:
    status = results.status(planned.key)
    if status.state == State.DAMAGED:
        raise ResultsError(status.error)
    if not (record := status.record):
        state = RunState.MISSING if status.state == State.PENDING else RunState(status.state.value)
        return ScoredRun(planned.key, planned.seed, state, soup=planned.soup)
    if record.outcome == State.DIVERGED:
        state = RunState.DIVERGED
    else:
        state = RunState.SHORT if record.is_short else RunState.OK
    return ScoredRun(
        planned.key,
        planned.seed,
        state,
        record.scores,
        step=None if planned.imported else record.step,
        penalty_weight=record.penalty_weight,
        classes=tuple(record.classes),
        attributes=tuple(record.attributes),
        class_counts=record.class_counts,
        shifts={env: record.shifts[env] for env in record.spec.test_envs} if record.shifts else {},
        copies=planned.copies,
        official_splits=tuple(record.official_splits),
        spec=None if planned.imported else record.spec,
        trained_with=_trained_with(record),
        reads_batch=record.reads_batch and not planned.imported,
        refits=bool(record.refit_examples),
        soup=planned.soup,
        imported=planned.imported,
        milestones=tuple(record.milestones),
        finished_at=record.finished,
        changed_code=() if planned.code is None else tuple(results.changed_code(planned.key, status, planned.code)),
    )
