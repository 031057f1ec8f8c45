import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from simulated_tables import cells_of, share_that_finds_the_gap, share_that_rules_out_the_gap, share_with_a_false_claim

from shiftsweep.analysis.stats.paired import holm, paired_difference, pooled_p, seeds_needed
from shiftsweep.analysis.summary.comparisons import Verdict, compare


@given(st.integers(0, 2**31), st.integers(2, 12))
def test_agrees_with_scipy(seed, n):
    first, second = np.random.default_rng(seed).normal(size=(2, n))
    ours, theirs = paired_difference(list(first - second)), stats.ttest_rel(first, second)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


def test_holm_worked_out_on_paper():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize("n", [2, 3, 10])
def test_intervals_cover_95_percent(n):
    intervals = [paired_difference(list(draw)).interval for draw in np.random.default_rng(n).normal(1.5, 2, (4000, n))]
    assert np.mean([low < 1.5 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(
    ("spreads", "seeds", "rounding"),
    [
        ([1] * 3, 3, 9),
        ([1] * 3, 3, 0),
        ([1] * 7, 3, 9),
        ([1] * 7, 3, 0),
        ([1] * 6 + [10], 3, 9),
        ([5] + [1] * 6, 3, 9),
        ([1, 1, 2, 3, 5, 8, 12], 3, 9),
        ([5] + [1] * 6, 5, 9),
        ([0, 1, 1, 1], 3, 9),
        ([1, 0, 0, 1], 3, 9),
    ],
    ids=str,
)
def test_equally_good_algorithms_are_told_apart_in_at_most_5_percent_of_tables(spreads, seeds, rounding):
    # Two standard errors of the simulation are allowed.
    assert share_with_a_false_claim(2000, spreads, seeds, decimals=rounding) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 2000)


@pytest.mark.parametrize("seed_effect", [0, 3])
def test_a_gap_of_ten_sds_at_three_seeds_is_found_among_seven_algorithms(seed_effect):
    assert share_that_finds_the_gap(500, [1] * 7, gap=10, seed_effect=seed_effect) > 0.93


def test_the_average_over_environments_finds_a_gap_of_three_sds_in_each():
    assert share_that_finds_the_gap(300, [1] * 6, gap=3, environments=4) > 0.6


@pytest.mark.parametrize(("methods", "gap"), [(2, 1), (7, 1), (7, 3)])
def test_a_true_improvement_is_seldom_said_to_be_ruled_out(methods, gap):
    assert share_that_rules_out_the_gap(1000, [1] * methods, gap=gap) <= 0.025 + 2 * np.sqrt(0.025 / 1000)


def test_against_a_model_that_no_seed_changes_the_test_is_of_one_sample():
    trained = [71, 73.5, 72, 74]
    [comparison] = compare(cells_of([[[70] * 4], [trained]]), "A0")
    expected = stats.ttest_1samp(np.subtract(trained, 70), 0)
    assert comparison.adjusted_p == pytest.approx(expected.pvalue)
    assert comparison.difference.interval == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_two_models_that_no_seed_changes_are_not_tested_however_many_seeds_repeat_them(noise):
    values = np.array([[[70.0] * 10], [[70.1] * 10]]) + np.random.default_rng(0).normal(0, noise, (2, 1, 10))
    [comparison] = compare(cells_of(values), "A0")
    assert (comparison.adjusted_p, comparison.difference.interval, comparison.verdict) == (None, None, None)


@given(st.integers(0, 2**31), st.integers(4, 9), st.integers(3, 6))
def test_the_pooled_test_against_the_textbook_s_repeated_measures_anova(seed, columns, n):
    values = np.random.default_rng(seed).normal(size=(columns, n)) * np.arange(1, columns + 1)[:, None]
    design = np.hstack([np.repeat(np.eye(columns), n, axis=0), np.tile(np.eye(n), (columns, 1))])
    error = values.ravel() - design @ np.linalg.lstsq(design, values.ravel())[0]
    mean_square = error @ error / ((columns - 1) * (n - 1))
    contrasts = linalg.helmert(columns)
    roots = np.linalg.eigvalsh(contrasts @ np.cov(values) @ contrasts.T)
    epsilon = roots.sum() ** 2 / ((columns - 1) * (roots**2).sum())
    differences = values[1:] - values[0]
    t = differences.mean(axis=1) / np.sqrt(np.maximum(2 * mean_square, differences.var(axis=1, ddof=1)) / n)
    assert pooled_p(differences) == pytest.approx(2 * stats.t.sf(abs(t), epsilon * (columns - 1) * (n - 1)))


@given(st.integers(0, 2**31), st.integers(2, 8), st.integers(2, 5))
def test_a_verdict_never_contradicts_its_own_interval(seed, algorithms, seeds):
    random = np.random.default_rng(seed)
    values = random.normal(size=(algorithms, 2, seeds)) + random.normal(0, 8, (algorithms, 2, 1))
    for comparison in compare(cells_of(values), "A0"):
        low, high = comparison.difference.interval
        assert (comparison.is_significant or comparison.is_inconclusive) == (not low < 0 < high)


def test_another_dataset_changes_no_verdict():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 3, 2, 4))
    alone = [comparison.adjusted_p for comparison in compare(cells_of(first), "A0")]
    both = compare(cells_of(first) + cells_of(second, dataset="other"), "A0")
    assert [comparison.adjusted_p for comparison in both[:4]] == alone


def test_pairing_finds_a_small_gain_under_large_seed_noise_and_knows_its_direction():
    base = np.tile([60.0, 70, 80, 90], (2, 1))
    comparisons = compare(cells_of([base, base + np.array([1, 1.1, 0.9, 1])]), "A0")
    assert [comparison.verdict for comparison in comparisons] == [Verdict.BETTER, Verdict.WORSE]


def test_an_equal_difference_in_three_seeds_is_no_proof():
    [comparison] = compare(cells_of([[[70, 71, 72]], [[71, 72, 73]]]), "A0")
    assert (comparison.is_significant, comparison.adjusted_p) == (False, 0.25)


@pytest.mark.parametrize(("effect", "comparisons"), [(0.3, 1), (0.8, 1), (1.5, 6)])
def test_seeds_needed_against_the_noncentral_t(effect, comparisons):
    def power(n):
        return stats.nct.sf(stats.t.isf(0.025 / comparisons, n - 1), n - 1, effect * np.sqrt(n))

    assert abs(seeds_needed(effect, 1, comparisons) - next(n for n in range(2, 500) if power(n) >= 0.8)) <= 1
