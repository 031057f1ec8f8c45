"""One column's ensemble: the mean of its seeds' probabilities, each after its own calibrator if there is one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from ...trainables.metrics import Scores, log_softmax
from ...trainables.metrics.definitions import Parts
from ..stats.calibration import Estimator
from ..stats.ensembles import MIN_JACKKNIFE, mean_prediction, pseudo_values
from .logits import Logits
from .rows import Row
from .runs import ScoredRun
from .scoring import Scorer
from .shared_examples import Arrays, SharedExamples, held_out, logits_and_labels

Member = tuple[Arrays, Arrays]
"""Its log-probabilities for all that it held out, and the labels of its own splits."""


@dataclass(frozen=True)
class Ensemble:
    scorer: Scorer
    members: Sequence[ScoredRun]
    calibrator: str | None
    examples: SharedExamples
    _scored: dict[Estimator, tuple[list[Scores], list[Scores]]] = field(default_factory=dict)

    def predictions(self) -> Iterator[tuple[ScoredRun, Logits]]:
        """Row for row with each member's examples, or only with the first's if they all have the same."""
        members = list(map(self._read, self.members))
        for index in self._scored_on():
            yield self.members[index], self._mean(members, index)

    def value(self, row: Row) -> float | None:
        return fmean(values) if (values := self.values(row)) else None

    def values(self, row: Row, score_name: str | None = None) -> list[float]:
        """A jackknife pseudo-value for each member, or none at all. Their mean is the ensemble's value."""
        if row.split not in self.examples.positions:
            return []
        whole, without = (
            [value for scores in each if (value := row.value(scores, score_name)) is not None]
            for each in self._scores(row.estimator or self.scorer.estimator)
        )
        if len(whole) < len(self.members):
            return []
        return pseudo_values(whole, without) if without else whole

    def _scores(self, estimator: Estimator) -> tuple[list[Scores], list[Scores]]:
        """For each member: the ensemble's scores on that one's examples, and those of the others without it."""
        if estimator not in self._scored:
            members, scored_on = list(map(self._read, self.members)), self._scored_on()

            def scores(index: int, left_out: int | None = None) -> Scores:
                run = self.members[index]
                found = self.scorer.score_logits(run, self._mean(members, index, left_out), estimator)
                # A weighted row needs the sizes of the training groups.
                groups = run.scores.get(entry := Parts.GROUPS.entry("id_train"), {})
                return found | {entry: {name: {"n": values["n"]} for name, values in groups.items()}}

            whole, targets = list(map(scores, scored_on)), [n % len(scored_on) for n in range(len(members))]
            without = [scores(index, n) for n, index in enumerate(targets) if len(members) >= MIN_JACKKNIFE]
            self._scored[estimator] = [whole[index] for index in targets], without
        return self._scored[estimator]

    def _scored_on(self) -> range:
        return range(1 if self.examples.are_the_same else len(self.members))

    def _read(self, run: ScoredRun) -> Member:
        logits, labels = logits_and_labels(self.scorer.logits(run, self.calibrator))
        splits = self.examples.positions.items()
        return {
            split: {env: log_softmax(held_out(logits, split, env)) for env in envs} for split, envs in splits
        }, labels

    def _mean(self, members: list[Member], index: int, left_out: int | None = None) -> Logits:
        def mean(split: str, env: str) -> np.ndarray:
            rows = self.examples.positions[split][env][index]
            return mean_prediction([each[split][env][rows[n]] for n, (each, _) in enumerate(members) if n != left_out])

        _, labels = members[index]
        return {
            split: {env: (mean(split, env), labels[split][env]) for env in envs}
            for split, envs in self.examples.positions.items()
        }
