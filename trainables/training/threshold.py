"""The stop rule: is the metric strictly past its threshold? Exact, but usually cheap.

Most checks fail. For accuracy, the examples that were wrong or nearly wrong last time are scored first, and
the check ends as soon as there are too many errors to pass. Otherwise a full evaluation decides.
"""

from fractions import Fraction

import numpy as np

from ...datasets.base import Splits
from ..metrics import Scores, find, parse_metric
from ..settings import Stop
from .evaluation import Evaluator, Predictions, examples_for

# Batched differently, a logit can differ by rounding, so only errors by more than this count as certain.
# Only a `tf32` run is scored in TF32.
ROUNDING = {"strict_float32": 1e-3, "float32": 1e-3, "tf32": 0.05, "bfloat16": 1e-3}


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The true class's logit minus the best other one: negative for an error."""
    rows = np.arange(len(labels))
    others = logits.copy()
    others[rows, labels] = -np.inf
    return logits[rows, labels] - others.max(axis=1)


class Threshold:
    def __init__(self, stop: Stop, splits: Splits, evaluator: Evaluator, precision: str) -> None:
        self.stop, self.evaluator, self.rounding = stop, evaluator.only(stop.metric), ROUNDING[precision]
        self.split, environment, metric = parse_metric(stop.metric)
        self.environments = examples_for(stop.metric, splits)[self.split]
        # The worst group can be above the mean over environments, so errors in that mean rule nothing out for it.
        self.is_mean_accuracy = metric == "acc" and environment in (None, *self.environments)
        # These set the order of scoring and never change the answer, so checkpoints leave them out.
        self.last_margins = {name: np.zeros(len(examples)) for name, examples in self.environments.items()}

    def passed(self, thresholds: list[float]) -> tuple[list[float], Predictions]:
        """Which of these thresholds, easiest first, are passed, and any predictions made to find out."""
        # Fractions, because in floating point the mean of 0.93 and 0.95 need not equal 0.94.
        exact = [Fraction(str(threshold)) for threshold in thresholds]
        # The shortcut scores examples in other batches, which must then not matter.
        network = self.evaluator.engine.network
        is_per_example = not (network.reads_batch or network.draws_in_scoring)
        if self.is_mean_accuracy and self.stop.above is not None and is_per_example and self._ruled_out(exact[0]):
            return [], {}
        scores, predictions = self.evaluator.evaluate({self.split: self.environments})
        if (value := self._value(scores)) is None:
            return [], predictions
        passed = [float(level) for level in exact if (value < level if self.stop.above is None else value > level)]
        return passed, predictions

    def _value(self, scores: Scores) -> Fraction | None:
        if self.is_mean_accuracy:
            counts = [(round(env["acc"] * env["n"]), int(env["n"])) for env in scores[self.split].values()]
            return sum(Fraction(right, n) for right, n in counts) / Fraction(len(counts))
        value = find(scores, self.stop.metric, self.evaluator.scoring.metrics)
        # Without its last digits, so that 9 right out of 10 is neither above nor below 0.9.
        return None if value is None else Fraction(f"{value:.13g}")

    def _ruled_out(self, threshold: Fraction) -> bool:
        """Whether the errors show that accuracy cannot exceed `threshold`. Scores the hardest examples first."""
        best_possible = Fraction(1)
        orders = {name: np.argsort(last, kind="stable") for name, last in self.last_margins.items()}
        batches = {
            name: self.evaluator.logit_batches(self.environments[name].take(order)) for name, order in orders.items()
        }
        done = dict.fromkeys(orders, 0)
        while done:
            name = min(done, key=lambda name: self.last_margins[name][orders[name][done[name]]])
            examples, logits = self.environments[name], next(batches[name])
            positions = orders[name][done[name] : done[name] + len(logits)]
            self.last_margins[name][positions] = found = margins(logits, examples.take(positions).labels)
            errors = int((found < -self.rounding).sum())
            best_possible -= Fraction(errors, len(examples) * len(self.environments))
            if best_possible <= threshold:
                return True
            done[name] += len(logits)
            if done[name] == len(examples):
                del done[name]
        return False
