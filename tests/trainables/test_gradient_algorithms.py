"""Algorithms that weigh, mask or reverse gradients, or take them at other weights."""

import numpy as np
import pytest
import torch
from formulas.pair import linear_program, solve
from reference import setup_of, sweep_of
from torch.nn.utils import parameters_to_vector

from shiftsweep.trainables.algorithms.pair import best_vertex, objective_weights
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.trainer import RunTrainer

PREFERENCE = [1e-12, 0.01, 0.99]


def doubles(*values):
    return [torch.tensor(value, dtype=torch.float64) for value in values]


@pytest.mark.parametrize(("preference", "tolerance"), [(PREFERENCE, 1e-4), ([1, 2, 3], 1e-4), ([1, 2, 3], 2)])
def test_pairs_weights_are_those_of_scipys_solver(preference, tolerance):
    random = np.random.default_rng(0)
    for _ in range(60):
        grads = random.normal(size=(3, 4)) * 10 ** random.uniform(-3, 0, (3, 1))
        losses, gram = 10 ** random.uniform(-5, 0, 3), grads @ grads.T
        expected = solve(*linear_program(losses, gram, preference, tolerance))
        if expected is None:
            expected = np.array(preference) / sum(preference)
        found = objective_weights(*doubles(losses, gram, preference), tolerance)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        # A small gradient is no reason for another answer.
        torch.testing.assert_close(objective_weights(*doubles(losses, gram * 1e-20, preference), tolerance), found)


def test_the_best_vertex_worked_by_hand():
    objective, fallback = doubles([3, 2, 1], [0.2, 0.3, 0.5])
    assert best_vertex(objective, *doubles([[-3, 1, 0]]), fallback).tolist() == [0.25, 0.75, 0]
    assert best_vertex(objective, *doubles([[-1, -1, -1]]), fallback).equal(fallback)


@pytest.mark.parametrize("losses", [[0.7, 0.1, 0], [0.7, 0, 0], [0, 0, 0]])
@pytest.mark.parametrize("grads", [[0, 0, 0], [1, 1, 0], [1, -1, 0], [1, -2, 3]])
def test_pairs_weights_survive_zero_losses_and_parallel_gradients(losses, grads):
    weights = objective_weights(*doubles(losses, np.outer(grads, grads), PREFERENCE), 1e-4)
    assert (weights >= 0).all()
    assert weights.sum().item() == pytest.approx(1)


def moves(folder, name, options, *settings, change_batch=None):
    """How far one step of plain SGD moves each of the network's weights, as one vector."""
    plain = ("train_envs=[0, 30]", "test_envs=[75]", "optimizer=sgd", "momentum=0")
    setup = setup_of(folder, sweep_of(name, options), *plain, *settings)
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        if change_batch:
            draw = trainer.next_batch
            trainer.next_batch = lambda: change_batch(draw())
        start = parameters_to_vector(setup.network.parameters()).detach()
        trainer.update()
        return parameters_to_vector(setup.network.parameters()).detach() - start


@pytest.mark.parametrize(
    ("name", "options"),
    [("MLDG", "{meta_test_weight: 0}"), ("ANDMask", "{agreement: 0}"), ("DANN", "{penalty_weight: 0}"), ("PAIR", "{}")],
)
def test_switched_off_it_is_erm(tmp_path, name, options):
    torch.testing.assert_close(moves(tmp_path, name, options), moves(tmp_path, "ERM", "{}"), atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "options"), [("PAIR", "{warmup_steps: 0}"), ("ANDMask", "{}"), ("CDANN", "{gradient_penalty: 1}")]
)
def test_it_survives_equal_risks_zero_gradients_and_one_class(tmp_path, name, options):
    def blank(batch):
        return batch.replace(inputs=0 * batch.inputs, labels=0 * batch.labels)

    assert moves(tmp_path, name, options, change_batch=blank).isfinite().all()


def test_pairs_own_sgd_obeys_the_clipping_and_the_schedule(tmp_path):
    settings = ("clip_grad_norm=1e-4", "lr_schedule={use: cosine, warmup_steps: 4}")
    moved = moves(tmp_path, "PAIR", "{warmup_steps: 0, sgd_lr: 100}", *settings)
    assert moved.norm().item() == pytest.approx(100 * 1e-4 / 4, rel=1e-2)
