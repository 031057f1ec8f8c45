"""A readout: one run's curves, average, refitted head and step rule, on a network in training. None changes a step."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from ...datasets.base import Examples
from ...datasets.core.names import groups_overlap
from ...datasets.core.streams import stream
from ..algorithms import HeldOut
from ..backend.engine import Engine
from ..models import Network
from ..models.partial import weights_to_average
from ..store.records import HistoryPoint, Outcome, State
from .averaging import add_step, evaluator_for
from .evaluation import CurveSample, Diverged, Evaluator, Predictions
from .rules import rule_for
from .setup import Setup
from .state import RunState, Snapshot, Weights


@dataclass(frozen=True)
class Hooks:
    """How a run reaches what lies outside the loop."""

    resume: Callable[[RunState], None] = lambda state: None
    """It may restore a checkpoint."""
    heartbeat: Callable[[RunState], None] = lambda state: None
    """It may write a checkpoint, or raise to interrupt."""
    offer: Callable[[RunState, bool], None] = lambda state, is_last: None
    """It gets each state from which another run could go on, and whether this run ends there."""
    shares_at: Callable[[int], bool] = lambda step: False
    """Whether other runs wait for the state after that step."""
    warn: Callable[[str], None] = lambda message: None


@dataclass(frozen=True)
class TrainedRun:
    outcome: Outcome
    reported: Snapshot
    weights: Weights
    """Those of the reported step. Empty if the run diverged."""
    history: list[HistoryPoint]
    milestones: dict[str, Snapshot]
    averaged_steps: tuple[int, int] | None = None


class Readout:
    """After each step the loop calls `count`, and then `evaluate`. Either returns the run if it has ended."""

    def __init__(self, setup: Setup, engine: Engine, state: RunState, hooks: Hooks) -> None:
        self.state, self._engine, self._hooks, self._splits = state, engine, hooks, setup.splits
        self._settings, self._stage = setup.spec.settings, setup.stages[-1]
        live = Evaluator(engine, lambda: hooks.heartbeat(state), scoring=setup.scoring)
        self._evaluator = with_refitted_head(setup, evaluator_for(setup, live, state), lambda: state.trainer.step)
        self._rule = rule_for(self._settings, setup.splits, self._evaluator, live, state)
        # A share for each combination of overlapping groups would make the sample of a group untypical of it.
        by_group = bool(setup.data.attributes) and not groups_overlap(setup.data.attributes)
        self._curve_sample = CurveSample(setup.splits, self._settings, setup.spec.seed, by_group)

    def count(self, terms: dict[str, Tensor]) -> TrainedRun | None:
        """Take in the step that has just been trained. From here on, a checkpoint may be written at any time."""
        state, settings, step, start = self.state, self._settings, self.state.trainer.step, self._stage.steps_before
        try:
            # A first stage leaves no curves, so that nothing that reads them can take it for the method.
            if step > start:
                state.curves.add_losses(terms)
                if settings.average:
                    weights = weights_to_average(self._engine.network, self._engine.parameters)
                    add_step(state.average, settings.average, weights, step, start)
                # Reading a loss waits for a GPU, so there it is read only when the step is evaluated anyway.
                if self._engine.device.type == "cpu":
                    state.curves.require_finite_loss(1)
                elif any(self._what_is_due()):
                    state.curves.require_finite_loss(settings.eval_every)
            elif (step == start or step % settings.eval_every == 0) and not terms["loss"].isfinite():
                raise Diverged
        except Diverged:
            return self._diverged()
        # Before the check, since the last step has one that a longer run does not make.
        self._hooks.offer(state, step == settings.max_steps)
        return None

    def evaluate(self) -> TrainedRun | None:
        """Apply the step rule and score the curves, where those are due. A resumed run starts here."""
        state, current = self.state, self.state.trainer
        self._hooks.heartbeat(state)
        check_due, point_due = self._what_is_due()
        if not (check_due or point_due):
            return None
        try:
            # A state that another run left may end in losses that it did not read.
            state.curves.require_finite_loss(self._settings.eval_every)
            passing = self._rule.check(current) if check_due else None
            if current.step == self._settings.max_steps:
                return self._finished(passing)
            if passing is not None:
                self._hooks.offer(state, True)
                return self._finished(passing)
            if point_due:
                state.curves.add_point(current, self._curve_sample.scores(self._evaluator))
        except Diverged:
            return self._diverged()
        return None

    def scores_at(self, step: int) -> bool:
        """Or hands its state to other runs, which relies on the step just as much."""
        return any(self._due_at(step)) or self._hooks.shares_at(step)

    def _what_is_due(self) -> tuple[bool, bool]:
        """The rule's check, and a point of the curves."""
        step, points = self.state.trainer.step, self.state.curves.points
        # Where runs train together, a checkpoint can follow this step's point.
        return (False, False) if points and points[-1].step == step else self._due_at(step)

    def _due_at(self, step: int) -> tuple[bool, bool]:
        if (in_stage := step - self._stage.steps_before) <= 0:
            # A run without steps is scored as it starts.
            return not self._settings.max_steps, False
        return self._stage.settings.is_check(in_stage), in_stage % self._settings.eval_every == 0

    def _finished(self, passing: Predictions | None) -> TrainedRun:
        state, current = self.state, self.state.trainer
        scores, predictions = self._evaluator.evaluate(self._splits, known=passing)
        state.curves.add_point(current, scores)
        reported = self._rule.choose(Snapshot(current.step, current.penalty_weight, scores, predictions))
        if not reported.scores:
            return self._diverged(reported)
        outcome: Outcome = State.STEP_LIMIT if passing is None else State.THRESHOLD
        weights, mean = self._rule.weights(self._evaluator), state.average.mean
        averaged_steps = (mean.first_step, min(mean.last_step, reported.step)) if mean else None
        return TrainedRun(outcome, reported, weights, state.curves.points, state.rule.milestones, averaged_steps)

    def _diverged(self, reported: Snapshot | None = None) -> TrainedRun:
        current = self.state.trainer
        reported = reported or Snapshot(current.step, current.penalty_weight, scores={}, predictions={})
        return TrainedRun(State.DIVERGED, reported, {}, self.state.curves.points, self.state.rule.milestones)


def with_refitted_head(setup: Setup, source: Evaluator, current_step: Callable[[], int]) -> Evaluator:
    """`source` scores the network in training, or its average. It is returned if the algorithm refits nothing."""
    if not setup.refit_examples:
        return source
    refitted = RefittedNetwork(setup, source, current_step)
    return replace(source, engine=refitted.engine, refresh=refitted.refresh)


class RefittedNetwork:
    """For an algorithm with `refit_head`: a copy of the network, with a refitted head, is scored in place of it."""

    def __init__(self, setup: Setup, source: Evaluator, current_step: Callable[[], int]) -> None:
        self._setup, self._source, self._current_step = setup, source, current_step
        self.engine = source.engine.with_copy_of_network()
        # Without a head, what an evaluator takes for logits are the features.
        self._body = replace(source, engine=copy.copy(self.engine), refresh=lambda: None)
        self._body.engine.network = Network(self.engine.network.body, nn.Identity())
        self._body.engine.network.is_built_in = self.engine.network.is_built_in
        self._refreshed_at: int | None = None

    def refresh(self) -> None:
        """Bring it up to the current step. The result depends only on what a checkpoint holds."""
        if self._refreshed_at == (step := self._current_step()):
            return
        self._source.refresh()
        self.engine.network.load_state_dict(self._source.engine.network.state_dict())
        environments = list(self._setup.refit_examples.values())
        held_out = HeldOut(
            features=np.concatenate([self._body.logits(examples) for examples in environments]),
            labels=np.concatenate([examples.labels for examples in environments]),
            groups=_groups(environments),
            classes=len(self._setup.data.classes),
            # The same at every step, so that the curves move only with the features.
            random=stream(self._setup.spec.seed, "refit"),
            heartbeat=self._source.heartbeat,
        )
        self._setup.algorithm.refit_head(self.engine.network.head, held_out)
        self._refreshed_at = step


def _groups(environments: list[Examples]) -> np.ndarray:
    """Without attributes, an example's environment stands for one."""
    pairs = [
        np.column_stack([each.labels, np.full(len(each), number) if each.attributes is None else each.attributes])
        for number, each in enumerate(environments)
    ]
    return np.unique(np.concatenate(pairs), axis=0, return_inverse=True)[1].ravel()
