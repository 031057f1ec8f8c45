"""Rules that choose which step of a run is reported: the last, the first past a threshold, the best, or SWAD's."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ...datasets.base import Splits
from ...datasets.core.errors import InputError
from ..metrics import Scores, find, parse_metric
from ..settings import Average, Settings, Stop
from .averaging import add_check
from .evaluation import Diverged, Evaluator, Predictions, examples_for
from .state import AverageState, BestSoFar, RuleState, RunState, Snapshot, TrainerState, Weights, copy_weights

SWAD_METRIC = "id_valid/nll"
ROUNDING, TF32_ROUNDING, MIXED_ROUNDING = 1e-3, 0.05, 0.5
"""Batched differently, a logit can differ by rounding, so only errors by more than this count as certain."""


def margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The true class's logit minus the best other one: negative for an error."""
    rows = np.arange(len(labels))
    others = logits.copy()
    others[rows, labels] = -np.inf
    return logits[rows, labels] - others.max(axis=1)


class Threshold:
    """Is the stop rule's metric strictly past its threshold? Exact, but usually cheap.

    Most checks fail. For accuracy, the examples that were wrong or nearly wrong last time are scored first, and
    the check ends as soon as there are too many errors to pass. Otherwise a full evaluation decides.
    """

    def __init__(self, stop: Stop, splits: Splits, evaluator: Evaluator) -> None:
        self.stop, self.evaluator, engine = stop, evaluator.only(stop.metric), evaluator.engine
        in_float32 = TF32_ROUNDING if engine.precision == "tf32" else ROUNDING
        self.rounding = MIXED_ROUNDING if engine.scoring_dtype else in_float32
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


@dataclass
class StepRule:
    """Trains to `max_steps` and reports the last step. The other rules extend it."""

    splits: Splits
    evaluator: Evaluator
    state: RuleState

    def check(self, trainer: TrainerState) -> Predictions | None:
        """None to go on training. To stop here, the predictions made so far, which need not be made again."""
        return None

    def choose(self, last: Snapshot) -> Snapshot:
        """The step to report, once training has ended."""
        return last

    def weights(self, scored: Evaluator) -> Weights:
        """Those of the chosen step."""
        return copy_weights(scored.engine.network)


@dataclass
class FirstPastThreshold(StepRule):
    stop: Stop
    threshold: Threshold

    def check(self, trainer: TrainerState) -> Predictions | None:
        remaining = [level for level in self.stop.thresholds if str(level) not in self.state.milestones]
        passed, predictions = self.threshold.passed(remaining)
        if to_record := [str(level) for level in passed if level != self.stop.threshold]:
            scores, predictions = self.evaluator.evaluate(self.splits, known=predictions)
            snapshot = Snapshot(trainer.step, trainer.penalty_weight, scores, predictions)
            self.state.milestones |= dict.fromkeys(to_record, snapshot)
        return predictions if self.stop.threshold in passed else None


@dataclass
class BestStep(StepRule):
    metric: str

    def check(self, trainer: TrainerState) -> None:
        value = self.evaluator.loss(self.metric, self.splits)
        if value is not None and (self.state.best is None or value < self.state.best.value):
            weights = copy_weights(self.evaluator.engine.network)
            self.state.best = BestSoFar(trainer.step, trainer.penalty_weight, value, weights)

    def choose(self, last: Snapshot) -> Snapshot:
        best, engine = self.state.best, self.evaluator.engine
        if best is None:
            raise InputError(
                f"`best: {self.metric}` cannot choose a step, since that metric had no value at any evaluation"
            )
        self.state.milestones["last"] = last
        if best.step == last.step:
            return last
        latest = copy_weights(engine.network)
        engine.network.load_state_dict(best.weights)
        try:
            # Without the heartbeat: a checkpoint now would pair these weights with a later step's optimizer.
            scores, predictions = Evaluator(engine, scoring=self.evaluator.scoring).evaluate(self.splits)
        except Diverged:
            scores, predictions = {}, {}
        # Other runs may have yet to score this network's last step.
        engine.network.load_state_dict(latest)
        return Snapshot(best.step, best.penalty_weight, scores, predictions)

    def weights(self, scored: Evaluator) -> Weights:
        assert self.state.best
        # A checkpoint restores them to the device.
        return {name: tensor.cpu() for name, tensor in self.state.best.weights.items()}


@dataclass
class SwadWindow(StepRule):
    """Trains until SWAD's window closes. Its evaluator scores the network in training, not the averaged one."""

    options: Average
    average: AverageState

    def check(self, trainer: TrainerState) -> Predictions | None:
        # A resumed run repeats the check of its checkpoint's step, which may have been counted already.
        if self.average.checked_step < trainer.step:
            loss = self.evaluator.loss(SWAD_METRIC, self.splits)
            assert loss is not None
            add_check(self.average, self.options, loss, trainer.step)
        return {} if self.average.closed else None


def rule_for(settings: Settings, splits: Splits, evaluator: Evaluator, live: Evaluator, run: RunState) -> StepRule:
    """`evaluator` scores what is reported, and `live` the network in training. They differ only under `average`."""
    state = run.rule
    if settings.average and settings.average.use == "swad":
        return SwadWindow(splits, live, state, settings.average, run.average)
    if settings.stop:
        threshold = Threshold(settings.stop, splits, evaluator)
        return FirstPastThreshold(splits, evaluator, state, settings.stop, threshold)
    if settings.best:
        return BestStep(splits, evaluator, state, settings.best)
    return StepRule(splits, evaluator, state)
