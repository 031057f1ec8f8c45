"""Intervals over examples, and the unpaired test, against scipy and scikit-learn."""

import runpy

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from support import REPOSITORY

from shiftsweep.analysis.stats.bootstrap import Bootstrap, greatest, least, mean_of, metric_draws
from shiftsweep.analysis.stats.paired import unpaired_difference
from shiftsweep.trainables.metrics import METRICS, score
from shiftsweep.trainables.metrics.example_terms import EXAMPLE_TERMS
from shiftsweep.trainables.metrics.scores import PER_EXAMPLE

SIMULATION = runpy.run_path(str(REPOSITORY / "benchmarks" / "interval_coverage.py"))
LOGITS, LABELS, ROWS = SIMULATION["sample"](np.random.default_rng(1), 1500, 1)
BOOTSTRAP = Bootstrap()


def test_each_metric_is_scored_and_has_terms_just_if_it_is_within_class():
    assert score(LOGITS, LABELS).keys() == {"n", "classes", *METRICS}
    assert PER_EXAMPLE.keys() == {name for name, metric in METRICS.items() if metric.within_class}


@pytest.mark.parametrize("metric", ["ece", *EXAMPLE_TERMS])
def test_the_draws_are_of_the_value_that_a_table_shows(metric):
    # The third class is predicted, but is no example's label.
    for rows in (ROWS, np.flatnonzero(LABELS < 2)):
        draws = metric_draws(BOOTSTRAP, metric, LOGITS[rows], LABELS[rows], rows)
        assert draws.value == pytest.approx(score(LOGITS[rows], LABELS[rows])[metric])


@pytest.mark.parametrize(
    ("metric", "function"),
    [
        ("balanced_acc", lambda y, p, w: metrics.balanced_accuracy_score(y, p.argmax(1), sample_weight=w)),
        ("f1", lambda y, p, w: metrics.f1_score(y, p.argmax(1), average="macro", sample_weight=w)),
        ("auroc", lambda y, p, w: metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=w)),
    ],
)
def test_an_example_s_term_is_the_slope_of_scikit_learn_s_metric_in_its_weight(metric, function):
    logits, labels = LOGITS[:60], LABELS[:60]
    terms, change = EXAMPLE_TERMS[metric](logits, labels), np.random.default_rng(0).normal(size=60) * 1e-6
    before, after = (function(labels, special.softmax(logits, axis=1), 1 + each) for each in (0 * change, change))
    assert after - before == pytest.approx((terms - terms.mean()) @ change / 60, rel=1e-4)


def test_a_cell_and_a_paired_difference_have_scipy_s_intervals():
    other = LOGITS + np.random.default_rng(2).normal(size=LOGITS.shape) / 2
    ours, theirs = (metric_draws(BOOTSTRAP, "acc", logits, LABELS, ROWS) for logits in (LOGITS, other))
    right, also_right = (1.0 * (logits.argmax(1) == LABELS) for logits in (LOGITS, other))
    exact = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    assert ours.interval() == pytest.approx(tuple(exact), abs=0.002)
    paired = stats.bootstrap([right - also_right], np.mean, n_resamples=2000, method="percentile", random_state=0)
    assert (ours - theirs).interval() == pytest.approx(tuple(paired.confidence_interval), abs=0.002)


def test_repeating_examples_or_seeds_adds_no_certainty():
    once = metric_draws(BOOTSTRAP, "nll", LOGITS, LABELS, ROWS)
    thrice = metric_draws(BOOTSTRAP, "nll", np.tile(LOGITS, (3, 1)), np.tile(LABELS, 3), np.tile(ROWS, 3))
    assert thrice.interval() == pytest.approx(once.interval())
    assert mean_of([once] * 3).interval() == pytest.approx(once.interval())


def test_a_part_that_is_clearly_the_worst_gives_its_own_interval():
    poor, good = BOOTSTRAP.mean(1.0 * (ROWS % 2), ROWS), BOOTSTRAP.mean(1.0 * (ROWS % 10 > 0), ROWS + 2000)
    assert least([good, poor]).interval() == pytest.approx(poor.interval())
    assert greatest([good, poor]).interval() == pytest.approx(good.interval())


def test_few_units_or_no_variation_give_no_interval():
    assert BOOTSTRAP.mean(1.0 * (ROWS % 2), ROWS % 9).interval() is None
    assert BOOTSTRAP.mean(np.ones(len(ROWS)), ROWS).interval() is None


def test_the_intervals_cover_where_simpler_ones_do_not():
    for name, share in SIMULATION["coverage"](50, 6, repeats=100, population=100_000, draws=300).items():
        assert share < 0.85 if name.startswith("For contrast") else share >= 0.88, name


@pytest.mark.parametrize("theirs", [[70.1, 73.5, 69.0, 71.2, 75.8], [71.0, 71.0]])
def test_the_unpaired_test_is_welch_s_and_against_a_constant_the_one_sample_test(theirs):
    ours = [74.0, 75.1, 74.6]
    expected = stats.ttest_1samp(np.subtract(ours, theirs[0]), 0)
    if len(set(theirs)) > 1:
        expected = stats.ttest_ind(ours, theirs, equal_var=False)
    found = unpaired_difference(ours, theirs)
    assert (found.p, *found.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_one_seed_or_two_constants_are_not_tested():
    assert unpaired_difference([70.0], [60.0, 61.0, 62.0]).p is None
    assert unpaired_difference([70.0] * 9, [60.0] * 9).p is None
