"""The calibrators, against scikit-learn, autograd and a general solver."""

import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, minimize
from scipy.special import log_softmax, softmax
from sklearn.isotonic import IsotonicRegression

from shiftsweep.trainables.metrics import score
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS, out_of_fold
from shiftsweep.trainables.metrics.temperature import fit_temperature


def environment(random, n, classes=3, sharpness=2.0, bias=0.0):
    """Labels drawn from true probabilities, and logits that distort those."""
    true = 1.5 * random.normal(size=(n, classes))
    labels = (true + random.gumbel(size=true.shape)).argmax(axis=1)
    return sharpness * true + bias * np.arange(classes), labels


def squared_errors(fitted, environments):
    return [
        np.square(fitted.regressed(softmax(logits, axis=1)) - np.eye(logits.shape[1])[labels]).sum(axis=1).mean()
        for logits, labels in environments
    ]


@pytest.mark.parametrize("classes", [2, 4])
def test_isotonic_regression_is_scikit_learn_s_with_environments_weighted_alike(classes):
    random = np.random.default_rng(classes)
    environments = [environment(random, n, classes) for n in (40, 300)]
    # The same examples with other labels, for ties.
    environments.append((environments[0][0], random.integers(classes, size=40)))
    logits, labels = map(np.concatenate, zip(*environments, strict=True))
    weights, new = np.repeat([1 / 40, 1 / 300, 1 / 40], [40, 300, 40]), softmax(environment(random, 500, classes)[0], 1)
    expected = [
        IsotonicRegression(out_of_bounds="clip").fit(softmax(logits, 1)[:, k], labels == k, weights).predict(new[:, k])
        for k in range(classes)
    ]
    assert CALIBRATORS["isotonic"](environments).regressed(new) == pytest.approx(np.transpose(expected), abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_robust_isotonic_regression_has_the_least_worst_error(seed):
    random = np.random.default_rng(seed)
    environments = [environment(random, 20, 2, bias=bias) for bias in (-3, 0, 3)]
    logits, labels = map(np.concatenate, zip(*environments, strict=True))
    rank = (logits[:, 1] - logits[:, 0]).argsort().argsort()
    # The variables are the 60 fitted values in rising order, and a bound on each environment's error.
    constraints = [
        LinearConstraint(np.diff(np.eye(60, 61), axis=0), 0),
        {"type": "ineq", "fun": lambda x: x[-1] - 2 * np.square(x[rank] - labels).reshape(3, 20).mean(axis=1)},
    ]
    solved = minimize(lambda x: x[-1], np.full(61, 0.5), constraints=constraints, method="SLSQP", tol=1e-10)
    names = "robust-isotonic", "isotonic"
    robust, plain = (squared_errors(CALIBRATORS[name](environments), environments) for name in names)
    assert max(robust) == pytest.approx(solved.fun, abs=1e-5)
    assert max(robust) < max(plain) and np.mean(plain) < np.mean(robust)


def test_vector_scaling_is_at_the_minimum_that_autograd_sees():
    random = np.random.default_rng(0)
    environments = [environment(random, n, bias=1) for n in (50, 200)]
    fitted = CALIBRATORS["vector"](environments)
    scales, biases = (torch.tensor(each, requires_grad=True) for each in (fitted.scales, fitted.biases))
    losses = [
        torch.nn.functional.cross_entropy(torch.tensor(logits).log_softmax(1) * scales + biases, torch.tensor(labels))
        for logits, labels in environments
    ]
    prior = (scales * fit_temperature(environments) - 1).square().sum() + biases.square().sum()
    (sum(losses) / 2 + prior / 2 / 250).backward()
    assert max(scales.grad.abs().max(), biases.grad.abs().max()) < 1e-5


@pytest.mark.parametrize("name", ["vector", "isotonic", "robust-isotonic"])
def test_a_bias_that_no_temperature_removes_is_removed(name):
    random = np.random.default_rng(1)
    valid, (logits, labels) = [environment(random, 3000, bias=2)], environment(random, 5000, bias=2)
    ours, scaled = (score(CALIBRATORS[each](valid)(logits), labels) for each in (name, "temperature"))
    assert ours["acc"] > scaled["acc"] + 0.02 and ours["nll"] < scaled["nll"] - 0.05


@pytest.mark.parametrize("name", CALIBRATORS)
def test_logits_and_their_log_probabilities_are_calibrated_alike(name):
    logits, labels = environment(np.random.default_rng(2), 200)
    first, second = (CALIBRATORS[name]([(each, labels)])(each) for each in (logits, log_softmax(logits, axis=1)))
    assert softmax(first, axis=1) == pytest.approx(softmax(second, axis=1), abs=1e-6)


@pytest.mark.parametrize("name", CALIBRATORS)
@pytest.mark.parametrize("labels", [[0], [0, 0, 0], [0, 1, 0, 1]])
@pytest.mark.parametrize("margin", [0, 3, 700])
def test_validation_without_errors_or_without_a_class_rules_nothing_out(name, labels, margin):
    valid = [(margin * np.eye(3)[labels], np.array(labels))]
    calibrated = CALIBRATORS[name](valid)(20 * np.eye(3))
    assert np.isfinite(calibrated).all() and np.isfinite(out_of_fold(name, valid)[0]).all()
    assert margin == 0 or calibrated.argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", CALIBRATORS)
def test_out_of_fold_logits_do_not_depend_on_the_example_s_own_label(name):
    random = np.random.default_rng(3)
    first, (logits, labels) = environment(random, 7), environment(random, 60)
    changed = np.concatenate([[(labels[0] + 1) % 3], labels[1:]])
    both = [[first, (logits, each)] for each in (labels, changed)]
    before, after = (out_of_fold(name, valid)[1] for valid in both)
    assert (before[0] == after[0]).all() and (before != after).any()
