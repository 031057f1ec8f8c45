"""The mathematics of conformal sets, abstention and the jackknife."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import log_softmax

from shiftsweep.analysis.stats.decisions import (
    covered_and_sizes,
    examples_needed,
    least_p_value,
    leave_one_out_thresholds,
    p_values,
    risk_at,
    risk_curve,
    threshold,
)
from shiftsweep.analysis.stats.ensembles import agreement, mean_prediction, pseudo_values


@pytest.mark.parametrize(("n", "level", "covered"), [(10, 0.7, 7), (100, 0.9, 90), (101, 0.9, 91), (9, 0.9, 9)])
def test_each_of_n_examples_as_the_new_one_gives_the_least_coverage_that_keeps_the_promise(n, level, covered):
    scores = np.random.default_rng(n).normal(size=n)
    thresholds = [threshold(np.delete(scores, index), level) for index in range(n)]
    assert (scores >= thresholds).sum() == covered
    assert leave_one_out_thresholds(scores, level).tolist() == thresholds


@pytest.mark.parametrize("seed", range(20))
def test_a_unit_is_judged_by_the_threshold_of_the_other_units(seed):
    random = np.random.default_rng(seed)
    n, level = random.integers(2, 60), random.choice([0.5, 0.8, 0.95])
    scores, units = random.normal(size=n).round(1), random.integers(random.integers(1, 15), size=n)
    expected = [threshold(scores[units != unit], level) for unit in units]
    assert leave_one_out_thresholds(scores, level, units).tolist() == expected


def test_ties_only_add_coverage():
    scores = np.random.default_rng(0).integers(8, size=50).astype(float)
    thresholds = [threshold(np.delete(scores, index), 0.8) for index in range(50)]
    assert leave_one_out_thresholds(scores, 0.8).tolist() == thresholds and (scores >= thresholds).mean() >= 0.8


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95, 0.97])
def test_too_few_examples_give_every_class(level):
    needed = examples_needed(level)
    assert (threshold(np.zeros(needed - 1), level), threshold(np.zeros(needed), level)) == (-np.inf, 0)


@pytest.mark.parametrize("n", [5, 9, 10, 99, 100])
@pytest.mark.parametrize("level", [0.7, 0.9])
def test_one_network_s_p_values_give_its_threshold_s_sets(n, level):
    scores, new = np.random.default_rng(n).integers(n, size=n), np.arange(-1, n + 1)
    assert ((p_values(scores, new) >= least_p_value(level)) == (new >= threshold(scores, level))).all()


def test_sets_worked_out_on_paper():
    probabilities = np.array([[0.5, 0.4, 0.1], [0.9, 0.05, 0.05], [0.34, 0.33, 0.33]])
    covered, sizes = covered_and_sizes(np.log(probabilities), np.array([1, 1, 0]), np.log(0.4))
    assert (covered.tolist(), sizes.tolist()) == ([True, False, False], [2, 1, 0])


def test_the_risk_curve_is_the_mean_over_all_orders_of_ties():
    confidence, correct = np.array([0.6, 0.9, 0.6, 0.9, 0.6, 0.7]), np.array([1, 0, 0, 1, 1, 1], bool)
    orders = [list(order) for order in permutations(range(6)) if (np.diff(confidence[list(order)]) <= 0).all()]
    expected = np.mean([(~correct[order]).cumsum() / np.arange(1, 7) for order in orders], axis=0)
    assert (curve := risk_curve(confidence, correct)) == pytest.approx(expected)
    assert risk_at(curve, np.array([1, 50, 51, 100])) == pytest.approx(expected[[0, 2, 3, 5]])


def test_the_pseudo_values_of_a_mean_are_its_terms():
    terms = np.array([3.0, 1.0, 8.0, 4.0])
    assert pseudo_values([terms.mean()] * 4, (terms.sum() - terms) / 3) == pytest.approx(terms)


def test_members_that_all_but_rule_out_a_class_have_a_finite_mean():
    members = [log_softmax([[0.0, -gap]], axis=1) for gap in (2000, 3000)]
    assert mean_prediction(members) == pytest.approx(np.array([[0, -2000 - np.log(2)]]))


def test_only_the_same_examples_agree():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=900)
    same, other = random.normal(size=(2, 900, 3)) + 3 * np.diag([1, 2, 3])[labels]
    first, second, third = (log_softmax(each + random.normal(size=each.shape), axis=1) for each in (same, same, other))
    assert abs(agreement(first, third, labels)) < 0.1 < 0.3 < agreement(first, second, labels)
