"""Rules that choose which step of a run is reported: the last, the first past a threshold, the best, or SWAD's."""

from dataclasses import dataclass

from ...datasets.base import Splits
from ...datasets.core.errors import InputError
from ..settings import Average, Settings, Stop
from .evaluation import Diverged, Evaluator, Predictions
from .state import AverageState, BestSoFar, RuleState, RunState, Snapshot, TrainerState, Weights, copy_weights
from .swad import add_check
from .threshold import Threshold

SWAD_METRIC = "id_valid/nll"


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
            raise InputError(f"`best: {self.metric}` cannot choose a step, since that metric had no value at any check")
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
        threshold = Threshold(settings.stop, splits, evaluator, settings.precision)
        return FirstPastThreshold(splits, evaluator, state, settings.stop, threshold)
    if settings.best:
        return BestStep(splits, evaluator, state, settings.best)
    return StepRule(splits, evaluator, state)
