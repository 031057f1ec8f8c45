"""One run as a table sees it, with its saved logits and labels by split and environment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from ...trainables.metrics import Scores, by_environment, top_label
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.groups import Pair, by_attribute, group_name
from ...trainables.metrics.names import reads_only_test_inputs
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import CopyCounts, ImportedPredictions, PlannedRun, PlannedSoup
from ...trainables.store.layout import RunFile
from ...trainables.store.records import Milestone, Record, State, StoredSpec
from ...trainables.store.results import Results
from .launches import not_found

ClassCounts = dict[str, dict[str, list[int]]]
"""Split, then environment, then the examples of each class."""
Logits = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""Split, then environment, then logits (n, classes) and labels (n,)."""
SplitEnv = tuple[str, str]
Labels = dict[str, dict[str, np.ndarray]]
"""Split, then environment, then labels (n,)."""
Ids = dict[str, dict[str, np.ndarray]]
"""Split, then environment, then each example's id (n,): paths as text, or row numbers."""
TopLabels = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""Split, then environment, then each example's top confidence (n,) and whether that prediction is right (n,)."""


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


class SeenInputs(StrEnum):
    """The unlabelled inputs of a held-out environment on which a method drew."""

    SCORED = "scored"
    SET_ASIDE = "set aside"
    OTHER_ENVIRONMENTS = "other environments"


@dataclass(frozen=True)
class ScoredRun:
    """A run at the step that a table shows. A cell needs only the first four fields."""

    key: str
    seed: int
    state: RunState
    scores: Scores = field(default_factory=dict)
    """Empty for a run that diverged or is unfinished."""
    step: int | None = None
    penalty_weight: float | None = None
    is_milestone: bool = False
    """`step` and `scores` are a milestone's, so the logits are in the milestones' file."""
    has_logits: bool = True
    """False if `scores` come from the run's history, at a step whose logits were never stored."""
    record: Record | None = None
    spec: StoredSpec | None = None
    """How it was trained, where that is known."""
    changed_code: tuple[str, ...] = ()
    """Modules that differed between this run's training and the launch."""
    copies: CopyCounts | None = None
    soup: PlannedSoup | None = None
    """Set for a mean of other runs' weights. `spec` is then that of one of them, and `step` their latest."""
    imported: ImportedPredictions | None = None
    """Set for a run from a file of predictions, which has no `spec` and no `step`."""

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.record.classes) if self.record else ()

    @property
    def attributes(self) -> tuple[str, ...]:
        """Empty for data without groups."""
        return tuple(self.record.attributes) if self.record else ()

    @property
    def official_splits(self) -> Sequence[str]:
        return self.record.official_splits if self.record else ()

    @property
    def milestones(self) -> Sequence[Milestone]:
        return self.record.milestones if self.record else ()

    @property
    def finished_at(self) -> float:
        """Unix time. It tells one training of a key from another."""
        return self.record.finished if self.record else 0

    @property
    def reads_batch(self) -> bool:
        """As in `Record`."""
        return bool(self.record and self.record.reads_batch and not self.imported)

    @property
    def seen_inputs(self) -> SeenInputs | None:
        """None if a prediction depends on no held-out input but its own."""
        if self.reads_batch or (self.spec and reads_only_test_inputs(step_metric(self.spec, None))):
            return SeenInputs.SCORED
        if not (self.spec and (self.spec.adapter or self.spec.unlabelled)):
            return None
        if self.spec.settings.get("unlabelled_fraction"):
            return SeenInputs.SET_ASIDE
        return SeenInputs.OTHER_ENVIRONMENTS if self.spec.dataset.options.get("unlabelled_envs") else SeenInputs.SCORED

    @property
    def refits(self) -> bool:
        """Half of its validation examples refitted the head, so id_valid is the other half."""
        return bool(self.record and self.record.refit_examples)

    @property
    def is_zero_shot(self) -> bool:
        """It took no step, and did not refit its head either, so every seed has the same network."""
        return bool(self.spec and self.spec.settings["max_steps"] == 0 and not self.refits)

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
        record=record,
        spec=None if planned.imported else record.spec,
        copies=planned.copies,
        soup=planned.soup,
        imported=planned.imported,
        changed_code=() if planned.code is None else tuple(results.changed_code(planned.key, status, planned.code)),
    )


def has_logits(results: Results, run: ScoredRun) -> bool:
    return run.has_logits and results.has(run.key, _logits_file(run))


def read_logits(results: Results, run: ScoredRun, temperature: float = 1.0) -> Logits:
    arrays = results.predictions(run.key, _logits_file(run))
    prefix = _prefix(run)

    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        logits = arrays[f"{prefix}{name}/logits"]
        scaled = logits if temperature == 1 else np.divide(logits, temperature, dtype=np.float64)
        return scaled, arrays[f"{prefix}{name}/labels"]

    return {split: {env: pair(f"{split}/{env}") for env in envs} for split, envs in by_environment(run.scores).items()}


def read_labels(results: Results, run: ScoredRun) -> Labels:
    arrays = results.predictions(run.key, _logits_file(run), ending="/labels")
    return {
        split: {env: arrays[f"{_prefix(run)}{split}/{env}/labels"] for env in envs}
        for split, envs in by_environment(run.scores).items()
    }


def saved_ids(results: Results, run: ScoredRun) -> Ids | None:
    arrays = results.predictions(run.key, ending="/ids") if results.has(run.key, RunFile.PREDICTIONS) else {}
    return ids_in(arrays, run) if arrays else None


def ids_in(arrays: Mapping[str, np.ndarray], run: ScoredRun) -> Ids:
    splits = by_environment(run.scores)
    return {split: {env: arrays[f"{split}/{env}/ids"] for env in envs} for split, envs in splits.items()}


def read_attributes(results: Results, run: ScoredRun) -> dict[str, list[np.ndarray]]:
    """For each split, the attributes in each of its environments. Empty for data without groups."""
    if not run.attributes:
        return {}
    arrays = results.predictions(run.key, _logits_file(run), ending="/attributes")
    return {
        split: [arrays[f"{_prefix(run)}{split}/{env}/attributes"] for env in envs]
        for split, envs in by_environment(run.scores).items()
    }


def read_ties(results: Results, run: ScoredRun, split: str) -> np.ndarray | None:
    """For each example, environment after environment, a value that it shares with its unit and its copies.

    None if the run saved neither, or lacks the split.
    """
    if split not in run.scores or not results.has(run.key, RunFile.PREDICTIONS):
        return None
    with results.open_predictions(run.key) as arrays:
        for kind in ("ties", "units"):
            if (names := [f"{split}/{env}/{kind}" for env in run.scores[split]])[0] in arrays:
                return np.concatenate([arrays[name] for name in names])
    return None


def with_attributes(results: Results, run: ScoredRun, top_labels: TopLabels) -> TopLabels:
    """For data with groups, it adds the entries `SPLIT/attributes`, as in `Scores`."""
    return top_labels | {
        Parts.ATTRIBUTES.entry(split): dict(by_attribute(list(top_labels[split].values()), numbers, run.attributes))
        for split, numbers in read_attributes(results, run).items()
        if split in top_labels
    }


def top_labels_of(logits: Logits) -> TopLabels:
    return {split: {env: top_label(*pair) for env, pair in envs.items()} for split, envs in logits.items()}


def _prefix(run: ScoredRun) -> str:
    return f"{run.step}/" if run.is_milestone else ""


def _logits_file(run: ScoredRun) -> RunFile:
    return RunFile.MILESTONES if run.is_milestone else RunFile.PREDICTIONS


def divided(
    environments: dict[str, Pair], attributes: list[np.ndarray] | None, run: ScoredRun
) -> Iterator[tuple[Parts, str, np.ndarray]]:
    """From each environment's rows and labels, the rows of each environment, attribute and group."""
    yield from ((Parts.ENVIRONMENTS, env, rows) for env, (rows, _) in environments.items())
    pooled = by_attribute(list(environments.values()), attributes, run.attributes) if attributes else ()
    for attribute, (rows, labels) in pooled:
        yield Parts.ATTRIBUTES, attribute, rows
        for label in np.unique(labels).tolist():
            yield Parts.GROUPS, group_name(run.classes[label], attribute), rows[labels == label]
