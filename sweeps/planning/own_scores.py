"""Compute the user's own metrics from finished runs' logits, and store them for tables."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...analysis.summary.columns import titled
from ...analysis.summary.runs import ScoredRun, has_logits, read_attributes, read_logits, read_run
from ...analysis.summary.scoring import Scorer
from ...trainables.code_tracking.own_metrics import OwnMetric
from ...trainables.metrics import Scores, Values
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.groups import by_attribute
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import PlannedRun
from ...trainables.store.own_scores import OwnEntry, store_own_entries
from ...trainables.store.results import Results
from ..config.registry import user_errors

log = logging.getLogger("shiftsweep")


class OwnScorer:
    """It scores each run once in a launch, whatever is stored, since a function may read a file that has changed."""

    def __init__(self, results: Results, metrics: Sequence[OwnMetric]) -> None:
        self.results, self.metrics = results, metrics
        self._stored: set[str] = set()
        self._failed: set[str] = set()

    def store(self, runs: Sequence[PlannedRun]) -> None:
        """For those that are finished and have their logits."""
        for planned in runs if self.metrics else ():
            # The table reports a damaged file.
            with suppress(ResultsError):
                if planned.key not in self._stored and (run := read_run(self.results, planned)).scores:
                    self._stored.add(run.key)
                    if entries := list(self._entries(run)):
                        store_own_entries(self.results, run.key, run.finished_at, entries)

    def store_imported(self, runs: Sequence[PlannedRun]) -> None:
        """For the imported predictions that a table can set beside these runs.

        A function may pick a class by its position, so they must have the same classes in the same order.
        """

        def data_of(run: PlannedRun) -> tuple[str, ...] | None:
            record = self.results.record(run.key)
            return (titled(run.dataset, run.variant), *record.classes) if record else None

        launches = self.results.launches() if self.metrics else []
        if imported := [run for launch in launches if launch.imported_from for run in launch.runs]:
            trained = set(map(data_of, runs))
            self.store([run for run in imported if data_of(run) in trained])

    def _entries(self, run: ScoredRun) -> Iterator[OwnEntry]:
        """At each step that a table can show, with and without a temperature."""
        at_step = {each.step: each for each in [*(run.at(milestone.name) for milestone in run.milestones), run]}
        for shown in (each for each in at_step.values() if has_logits(self.results, each)):
            fitted = [Scorer(self.results).fit_temperature(shown)] if "id_valid" in shown.scores else []
            for scaled, temperature in enumerate([1.0, *fitted]):
                for key, scores in self.scores(shown, temperature).items():
                    yield OwnEntry(metric=key, step=shown.step, scaled=bool(scaled), scores=scores)

    def scores(self, run: ScoredRun, temperature: float = 1.0) -> dict[str, Scores]:
        """For each metric's key."""
        found: dict[str, Scores] = {metric.definition.key: {} for metric in self.metrics}
        attributes = read_attributes(self.results, run)
        for split, environments in read_logits(self.results, run, temperature).items():
            entries = {split: iter(environments.items())}
            if split in attributes:
                pooled = by_attribute(list(environments.values()), attributes[split], run.attributes)
                entries[Parts.ATTRIBUTES.entry(split)] = pooled
            for entry, parts in entries.items():
                for name, pair in parts:
                    for metric in self.metrics:
                        values = self._values(metric, *pair, run, f"{entry}/{name}")
                        found[metric.definition.key].setdefault(entry, {})[name] = values
        return found

    def _values(self, metric: OwnMetric, logits: np.ndarray, labels: np.ndarray, run: ScoredRun, part: str) -> Values:
        try:
            with user_errors(None):
                value = metric(logits, labels, run.classes)
        except Exception as error:
            if metric.name not in self._failed:
                self._failed.add(metric.name)
                log.warning("The metric %s has no value on %s of run %s: %s", metric.name, part, run.key, error)
            return {}
        return {} if value is None else {metric.definition.key: value}
