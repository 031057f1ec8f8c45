"""Fishr, EQRM, BIRM and IRMGame at their edges, and with one logit."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from formulas import eqrm, fishr
from pydantic import ValidationError
from torch import nn

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.inputs import Vectors
from shiftsweep.trainables.algorithms import Batch, Environment, Shapes, Step
from shiftsweep.trainables.algorithms.birm import BIRM
from shiftsweep.trainables.algorithms.eqrm import EQRM
from shiftsweep.trainables.algorithms.fishr import Fishr
from shiftsweep.trainables.algorithms.irm import IRMv1
from shiftsweep.trainables.algorithms.irm_game import IRMGame
from shiftsweep.trainables.backend.chunks import chunks_are_exact
from shiftsweep.trainables.models import Network
from shiftsweep.trainables.models.small import OneLogit


def quantile_and_gradient(risks, **options):
    risks = torch.tensor(risks, requires_grad=True)
    environments = [Environment(None, None, None) for _ in risks]
    for environment, risk in zip(environments, risks, strict=True):
        environment.risk = risk
    loss = EQRM(warmup_steps=0, **options).loss(Step(1, environments, {}))
    total = loss.risk + loss.penalty
    return total.item(), torch.autograd.grad(total, risks)[0]


@pytest.mark.parametrize("quantile", [0.01, 0.5, 0.75, 1 - 1e-9])
@pytest.mark.parametrize("risks", [[0.2, 0.9], [0.5, 0.1, 2.0, 0.6, 0.6]])
def test_eqrm_finds_the_quantile_and_its_gradient(risks, quantile):
    exact = torch.tensor(risks, requires_grad=True)
    expected = eqrm.quantile(exact, quantile)
    value, gradient = quantile_and_gradient(risks, quantile=quantile)
    assert value == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, exact)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"log_tail": -1000}])
def test_eqrm_is_erm_at_equal_risks(options):
    value, gradient = quantile_and_gradient([0.7] * 3, **options)
    assert value == pytest.approx(0.7, abs=1e-4)
    assert gradient.tolist() == pytest.approx([1 / 3] * 3, abs=1e-4)


def test_eqrm_refuses_two_quantiles():
    with pytest.raises(ValidationError, match="either"):
        EQRM(quantile=0.9, log_tail=-100)


def step_through(head, sizes=(7, 4)):
    """Environments of unequal sizes, of which the second has one class."""
    torch.manual_seed(0)
    environments = []
    for size, classes in zip(sizes, (2, 1), strict=True):
        features = torch.randn(size, 3)
        environments.append(Environment(head(features), torch.randint(classes, (size,)), features))
    step = Step(1, environments, {})
    step.trainer = SimpleNamespace(network=Network(nn.Identity(), head), random=np.random.default_rng(0))
    step.batch = Batch(step.features, step.labels, list(sizes))
    return step


@pytest.mark.parametrize("head", [OneLogit(3, 1), nn.Linear(3, 2, bias=False)], ids=["one logit", "no bias"])
def test_fishr_counts_only_the_weights_that_the_head_has(head):
    step = step_through(head)
    first, second = (fishr.gradient_variance(head, each.logits, each.labels) for each in step.environments)
    torch.testing.assert_close(Fishr().penalty(step), (first - second).square().mean() / 4)


def test_fishr_refuses_a_head_that_is_not_linear():
    with pytest.raises(InputError, match="head is one"):
        Fishr().penalty(step_through(nn.Sequential(nn.Tanh(), nn.Linear(3, 2))))


def test_birm_with_one_logit_and_no_noise_is_irm():
    step = step_through(OneLogit(3, 1))
    torch.testing.assert_close(BIRM(noise=0).penalty(step), IRMv1(estimator="squared").penalty(step))


@pytest.mark.parametrize("form", ["F", "V"])
def test_the_game_starts_as_the_network_and_keeps_the_fast_path(form):
    network, inputs = Network(nn.Linear(4, 3), OneLogit(3, 1)), torch.randn(5, 4)
    ensemble = IRMGame(form=form).adapt_network(Shapes(Vectors((4,)), 2, 3, 5, network))
    torch.testing.assert_close(ensemble(inputs)[0], network(inputs)[0])
    assert chunks_are_exact(ensemble)


def test_the_game_refuses_a_network_whose_own_forward_it_would_lose():
    class Own(Network):
        pass

    with pytest.raises(InputError, match="plain Network"):
        IRMGame().adapt_network(Shapes(Vectors((4,)), 2, 2, 5, Own(nn.Identity(), nn.Linear(4, 2))))
