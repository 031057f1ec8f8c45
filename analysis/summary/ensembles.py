"""One column's ensemble: the mean of its seeds' probabilities, each after its own calibrator if there is one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.metrics import Scores, log_softmax
from ...trainables.metrics.definitions import Parts
from ..stats.calibration import Estimator
from ..stats.conformal import p_values
from ..stats.ensembles import MIN_JACKKNIFE, mean_prediction, pseudo_values
from .decisions import validation_scores
from .logits import Logits, read_attributes
from .rows import Row
from .runs import ScoredRun
from .scoring import Scorer, merged
from .shared_examples import Arrays, SharedExamples, held_out, logits_and_labels


class _Member(NamedTuple):
    values: Arrays
    """Its log-probabilities, or else its conformal p-values, for all that it held out."""
    labels: Arrays
    """Of its own splits."""


@dataclass(frozen=True)
class Ensemble:
    scorer: Scorer
    members: Sequence[ScoredRun]
    calibrator: str | None
    examples: SharedExamples
    _scored: dict[Estimator, tuple[list[Scores], list[Scores]]] = field(default_factory=dict)

    @cached_property
    def is_cross_conformal(self) -> bool:
        """Its conformal sets join those of its members, since each has an id_valid but they share none."""
        has_validation = all("id_valid" in run.scores for run in self.members)
        return bool(self.scorer.decisions.level) and has_validation and "id_valid" not in self.examples.positions

    def predictions(self) -> Iterator[tuple[ScoredRun, Logits]]:
        """Row for row with each member's examples, or only with the first's if they all have the same."""
        members = list(map(self._read, self.members))
        for index in self._scored_on():
            yield self.members[index], self._joined(mean_prediction, members, index)

    def value(self, row: Row) -> float | None:
        return fmean(values) if (values := self.values(row)) else None

    def values(self, row: Row, score_name: str | None = None) -> list[float]:
        """A jackknife pseudo-value for each member, or none at all. Their mean is the ensemble's value."""
        whole, without = self._with_and_without(row, score_name)
        if len(whole) < len(self.members):
            return []
        return pseudo_values(whole, without) if without and math.inf not in without + whole else whole

    def has_unbounded_spread(self, row: Row) -> bool:
        """Its NLL is infinite without one of its members."""
        return math.inf in self._with_and_without(row)[1]

    def _with_and_without(self, row: Row, score_name: str | None = None) -> tuple[list[float], list[float]]:
        if row.split not in self.examples.positions:
            return [], []
        whole, without = (
            [value for scores in each if (value := row.value(scores, score_name)) is not None]
            for each in self._scores(row.estimator or self.scorer.estimator)
        )
        return whole, without

    def _scores(self, estimator: Estimator) -> tuple[list[Scores], list[Scores]]:
        """For each member: the ensemble's scores on that one's examples, and those of the others without it."""
        if estimator not in self._scored:
            members, scored_on = list(map(self._read, self.members)), self._scored_on()
            ranked = [self._read(run, as_p_values=True) for run in self.members if self.is_cross_conformal]

            def scores(index: int, left_out: int | None = None) -> Scores:
                run = self.members[index]
                found = self.scorer.score_logits(
                    run, self._joined(mean_prediction, members, index, left_out), estimator
                )
                if ranked:
                    mean = self._joined(lambda each: np.mean(each, axis=0), ranked, index, left_out)
                    attributes = read_attributes(self.scorer.results, run)
                    found = merged(found, self.scorer.decisions.cross_conformal_scores(mean, attributes, run))
                # A weighted row needs the sizes of the training groups.
                groups = run.scores.get(entry := Parts.GROUPS.entry("id_train"), {})
                return found | {entry: {name: {"n": values["n"]} for name, values in groups.items()}}

            whole, targets = list(map(scores, scored_on)), [n % len(scored_on) for n in range(len(members))]
            without = [scores(index, n) for n, index in enumerate(targets) if len(members) >= MIN_JACKKNIFE]
            self._scored[estimator] = [whole[index] for index in targets], without
        return self._scored[estimator]

    def _scored_on(self) -> range:
        return range(1 if self.examples.are_the_same else len(self.members))

    def _read(self, run: ScoredRun, as_p_values: bool = False) -> _Member:
        calibrated = self.scorer.logits(run, self.calibrator)
        logits, labels = logits_and_labels(calibrated)
        scores = np.concatenate(validation_scores(calibrated)) if as_p_values else None

        def values(split: str, env: str) -> np.ndarray:
            log_probabilities = log_softmax(held_out(logits, split, env))
            return log_probabilities if scores is None else p_values(scores, log_probabilities)

        splits = self.examples.positions.items()
        return _Member({split: {env: values(split, env) for env in envs} for split, envs in splits}, labels)

    def _joined(
        self,
        mean: Callable[[list[np.ndarray]], np.ndarray],
        members: list[_Member],
        index: int,
        left_out: int | None = None,
    ) -> Logits:
        """The members' mean on the examples of the one at `index`."""

        def pair(split: str, env: str) -> tuple[np.ndarray, np.ndarray]:
            rows = self.examples.positions[split][env][index]
            values = [member.values[split][env][rows[n]] for n, member in enumerate(members) if n != left_out]
            return mean(values), members[index].labels[split][env]

        return {split: {env: pair(split, env) for env in envs} for split, envs in self.examples.positions.items()}
