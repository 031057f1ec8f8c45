"""`check_algorithm` on every algorithm in the registry, and on some that are wrong on purpose."""

import doctest
import itertools
import re
from typing import ClassVar

import numpy as np
import pytest
import torch
import yaml
from test_every_algorithm import formula_of
from torch import nn

from shiftsweep.trainables import check_algorithm
from shiftsweep.trainables.algorithms import ALGORITHMS, DFR, ERM, Algorithm, Loss, VREx
from shiftsweep.trainables.algorithms.traits import traits_of
from shiftsweep.trainables.models import MLP, LeNet
from shiftsweep.trainables.training import contract

PROMISES = {"can_replay", "stack_options", "late_options", "refit_is_stateless"}


# EQRM takes no `log_tail` beside a `quantile`.
@pytest.mark.filterwarnings("error:check_algorithm (?!.*EQRM.(log_tail|quantile) )")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_built_in_algorithm_passes(name):
    kind = ALGORITHMS[name]
    for case in formula_of(name).CASES:
        options = {option: value for option, value in yaml.safe_load(case).items() if option in kind.model_fields}
        warm_up = {"warmup_steps": 3} if "warmup_steps" in kind.model_fields else {}
        passed = check_algorithm(kind(**options | warm_up), max_steps=6)
        unused = {"can_replay", "stack_options"} if options.get("unlabelled") else set()
        assert set(passed) >= {"trains", "repeats", "resumes"} | ((PROMISES - unused) & vars(kind).keys())


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_subclass_inherits_no_promise_and_every_need(name):
    class Own(ALGORITHMS[name]):
        def loss(self, step):
            return super().loss(step)

    ours, own = traits_of(ALGORITHMS[name](), 100), traits_of(Own(), 100)
    assert (own.replay, own.stack_options, own.late_options, own.shares_readouts) == (False, None, {}, name != "DFR")
    assert (own.chunks, own.one_pass, own.any_length) == (ours.chunks, ours.one_pass, ours.any_length)


def test_the_example_in_its_docstring_is_right():
    assert doctest.testmod(contract) == (0, 2)


def test_it_takes_a_class_another_model_and_other_inputs():
    assert "can_replay" in check_algorithm(ERM, model=LeNet(), max_steps=3)
    assert "stack_options" in check_algorithm(ERM, model=MLP(width=4, one_logit=True), shape=(5,), classes=2)


def test_it_says_when_it_did_not_reach_the_second_stage():
    with pytest.warns(UserWarning, match="only VREx's first stage"):
        check_algorithm(VREx(warmup_steps=500), max_steps=2)


def test_it_leaves_the_global_generators_alone():
    torch.manual_seed(1)
    expected = torch.rand(())
    torch.manual_seed(1)
    check_algorithm(ERM, max_steps=2)
    assert torch.rand(()) == expected


class Weighted(Algorithm):
    weight: float = 1

    def loss(self, step):
        return Loss(step.risks.mean() + self.factor(step) * step.risks.max())


class NotFinite(Weighted):
    def factor(self, step):
        return float("nan") if step.number == 5 else 1


class LearnsNothing(Algorithm):
    def loss(self, step):
        return Loss(0 * step.risks.mean())


class StateOnSelf(Weighted):
    _calls: int = 0

    def factor(self, step):
        self._calls += 1
        return self._calls


CALLS = itertools.count()


class GlobalCounter(Weighted):
    def factor(self, step):
        return next(CALLS)


class Unseeded(Weighted):
    def factor(self, step):
        return np.random.default_rng().random()


class UnsavedBuffer(Weighted):
    def build_modules(self, shapes):
        (module := nn.Module()).register_buffer("total", torch.zeros(()), persistent=False)
        return {"own": module}

    def factor(self, step):
        return step.modules["own"].total.add_(1).clone()


class GradientInWeights(Weighted):
    def factor(self, step):
        return torch.autograd.grad(step.risks[0], step.trainer.parameters[0], retain_graph=True)[0].norm()


class HooksTheNetwork(Algorithm):
    """Its hook sees only the last chunk."""

    def loss(self, step):
        return Loss(step.risks.mean(), self.spread(step))

    def spread(self, step):
        return step.state.pop("seen").var()

    def train_step(self, trainer, batch):
        hook = trainer.network.head.register_forward_hook(lambda *call: trainer.state.update(seen=call[2].detach()))
        super().train_step(trainer, batch)
        hook.remove()


class ReadsLength(Weighted):
    def factor(self, step):
        return step.number / step.trainer.max_steps


class StateByPosition(Weighted):
    handles_drawn_environments: ClassVar[bool] = True

    def factor(self, step):
        step.state["risks"] = step.state.get("risks", 0) + step.risks.detach()
        return step.state["risks"].max()


class Ramp(Weighted):
    can_replay: ClassVar[bool] = True

    def factor(self, step):
        return int(step.number) / 100 if step.number > 8 else 0


class NeverReplayed(ERM):
    can_replay: ClassVar[bool] = True

    def transform_batch(self, batch, random):
        return batch


class SeesThroughOption(Weighted):
    stack_options: ClassVar[set[str]] = {"weight"}

    def factor(self, step):
        return self.weight if isinstance(self.weight, float) or step.number < 9 else 0


class ActsEarly(Weighted):
    def factor(self, step):
        return self.weight if step.number == 4 or step.number > 8 else 0

    def late_options(self, max_steps):
        return {"weight": 8}


class RandomRefit(DFR):
    refit_is_stateless: ClassVar[bool] = True

    def refit_head(self, head, held_out):
        head.reset_parameters()


class BrokenRefit(ERM):
    def refit_head(self, head, held_out):
        head.bias.data.fill_(float("nan"))


@pytest.mark.parametrize(
    ("kind", "check", "cause"),
    [
        (NotFinite, "trains", "the loss of step 5 is not finite"),
        (LearnsNothing, "trains", "no weight"),
        (StateOnSelf, "trains", "changes self._calls"),
        (GradientInWeights, "trains", "whole_graph"),
        (GlobalCounter, "repeats", "step 1 is different"),
        (Unseeded, "repeats", "step 1 is different"),
        (UnsavedBuffer, "resumes", "step 2 is different"),
        (HooksTheNetwork, "whole_graph", "is different in chunks"),
        (ReadsLength, "reads_max_steps", "reads the run's length"),
        (StateByPosition, "handles_drawn_environments", "step.state['risks']"),
        (BrokenRefit, "refit_head", "not finite"),
        (RandomRefit, "refit_is_stateless", "another head"),
        (Ramp, "can_replay", "at step 9"),
        (NeverReplayed, "can_replay", "never replayed"),
        (SeesThroughOption, "stack_options", "at step 9"),
        (ActsEarly, "late_options", "step 4 is different with weight=3"),
    ],
)
def test_a_wrong_algorithm_fails_the_check_of_its_fault(kind, check, cause):
    with pytest.raises(AssertionError, match=f"{kind.__name__} fails the check `{check}`: .*{re.escape(cause)}"):
        check_algorithm(kind)
