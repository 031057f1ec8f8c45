from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, plan
from torch.nn.functional import cross_entropy

from shiftsweep.trainables.algorithms import CORAL, IBIRM, CLOvE, Environment, GroupDRO, IRMv1, Step, VREx

seeds = st.integers(0, 2**31)


def one_environment(logits, labels):
    return Step(1, [Environment(logits, torch.tensor(labels), logits)], {})


def random_step(seed, number=1, size=7):
    torch.manual_seed(seed)
    parts = [
        Environment(
            torch.randn(size, 4, dtype=float, requires_grad=True),
            torch.randint(4, (size,)),
            torch.randn(size, 5, dtype=float),
        )
        for _ in range(3)
    ]
    return Step(number, parts, {})


def risks_of(step):
    return np.array([cross_entropy(env.logits, env.labels).item() for env in step.environments])


@pytest.mark.parametrize(("estimator", "expected"), [("split", -0.420), ("squared", 0.580)])
def test_irm_penalty_worked_out_on_paper(estimator, expected):
    step = one_environment(torch.tensor([[2.0, 0], [2, 0]]), [0, 1])
    assert IRMv1(estimator=estimator).penalty(step).item() == pytest.approx(expected, abs=5e-4)


@given(seeds, st.sampled_from(["split", "squared"]), st.integers(2, 9))
def test_irm_penalty_and_its_gradient_agree_with_autograd(seed, estimator, size):
    def slope(logits, labels):
        scale = torch.ones((), dtype=float, requires_grad=True)
        return torch.autograd.grad(cross_entropy(logits * scale, labels), scale, create_graph=True)[0]

    step = random_step(seed, size=size)
    halves = [slice(0, None, 2), slice(1, None, 2)] if estimator == "split" else [slice(None)] * 2
    expected = (
        sum(
            slope(e.logits[halves[0]], e.labels[halves[0]]) * slope(e.logits[halves[1]], e.labels[halves[1]])
            for e in step.environments
        )
        / 3
    )
    ours, logits = IRMv1(estimator=estimator).penalty(step), [env.logits for env in step.environments]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(expected, logits))


def test_warm_up_switches_weight_divisor_and_optimizer():
    algorithm = IRMv1(penalty_weight=100, warmup_steps=5, warmup_weight=0.5, reset_optimizer=True, rescale=True)
    losses = [algorithm.loss(random_step(0, number)) for number in (5, 6)]
    assert [(loss.weight, loss.divisor) for loss in losses] == [(0.5, 1), (100, 100)]
    assert [step for step in range(1, 10) if algorithm.restarts_optimizer(step)] == [6]
    assert IRMv1(penalty_weight=100).loss(random_step(0)).divisor == 1


def test_mmce_worked_out_on_paper():
    step = one_environment(torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log(), [0, 1])
    assert CLOvE().penalty(step).item() == pytest.approx(0.078329, abs=1e-6)


@given(seeds)
def test_vrex_coral_and_ib_irm_against_numpy(seed):
    step = random_step(seed)
    features = [env.features.numpy() for env in step.environments]
    assert VREx().penalty(step).item() == pytest.approx(risks_of(step).var())
    distances = [
        np.sum((a.mean(0) - b.mean(0)) ** 2) / 5 + np.linalg.norm(np.cov(a.T) - np.cov(b.T)) ** 2 / 25
        for a, b in combinations(features, 2)
    ]
    assert CORAL().penalty(step).item() == pytest.approx(np.mean(distances))
    loss = IBIRM(variance_weight=3).loss(step)
    assert loss.risk.item() == pytest.approx(risks_of(step).mean() + 3 * np.var(features, axis=1, ddof=1).mean())
    assert loss.penalty == IRMv1().penalty(step)


@given(seeds, st.integers(2, 14))
def test_coral_and_its_gradient_are_the_mean_over_pairs_for_any_number_of_environments(seed, count):
    torch.manual_seed(seed)
    features = torch.randn(count, 6, 4, dtype=float, requires_grad=True)

    def penalty(features):
        return CORAL().penalty(Step(1, [Environment(each, torch.zeros(6), each) for each in features], {}))

    expected = torch.stack(
        [
            (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
            for a, b in combinations(features, 2)
        ]
    ).mean()
    ours = penalty(features)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, features), torch.autograd.grad(expected, features))
    torch.testing.assert_close(torch.func.vmap(penalty)(features[None])[0], expected)


@pytest.mark.parametrize(("training", "drawn", "version"), [(8, "all", 1), (9, "all", 2), (10, 8, 1), (10, 9, 2)])
def test_coral_keeps_the_version_under_which_its_runs_are_stored(tmp_path, training, drawn, version):
    text = TINY.replace("{}", f"{{angles: {list(range(training + 1))}, test_envs: [0]}}", 1).replace("ERM", "CORAL")
    [run] = plan(tmp_path, text, f"envs_per_step={drawn}")
    assert run.spec.described["algorithm"]["version"] == version


def test_group_dro_follows_its_recurrence_and_holds_its_weights_constant():
    state, q = {}, np.ones(3)
    for seed in range(5):
        step = random_step(seed)
        step.state = state
        q = q * np.exp(0.5 * risks_of(step))
        q /= q.sum()
        loss = GroupDRO(eta=0.5).loss(step).risk
        assert loss.item() == pytest.approx(q @ risks_of(step))
        assert torch.autograd.grad(loss, step.environments[0].risk)[0].item() == pytest.approx(q[0])
    assert GroupDRO(eta=1e6).loss(step).risk.item() == pytest.approx(risks_of(step).max())
