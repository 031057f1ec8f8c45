import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shiftsweep.analysis.cells import Cell, Value
from shiftsweep.analysis.columns import Column
from shiftsweep.analysis.comparisons import compare
from shiftsweep.analysis.paired import holm, paired_difference, seeds_needed
from shiftsweep.analysis.rows import named_rows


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
    intervals = [paired_difference(list(each)).interval for each in np.random.default_rng(n).normal(1.5, 2, (4000, n))]
    assert np.mean([low < 1.5 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.012)


def cells_of(values):
    """From an array of algorithms, rows and seeds."""
    rows, cells = named_rows(["acc", "ece"], []), []
    for number, by_row in enumerate(values):
        column = Column("data", {}, None, f"A{number}", {}, [])
        for row, by_seed in zip(rows, by_row, strict=False):
            cells.append(Cell(column, row, [Value("k", seed, 1, float(value)) for seed, value in enumerate(by_seed)]))
    return cells


@pytest.mark.parametrize("rounding", [9, 0], ids=["continuous", "coarse counts"])
def test_copies_of_one_algorithm_are_told_apart_at_most_5_percent_of_the_time(rounding):
    random, tables, false_claims = np.random.default_rng(0), 2000, 0
    for _ in range(tables):
        values = 70 + random.normal(0, 3, (1, 6, 3)) + random.normal(0, 1, (3, 6, 3))
        false_claims += any(each.holds for each in compare(cells_of(values.round(rounding)), "A0"))
    assert false_claims / tables <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / tables)


def test_pairing_finds_a_small_gain_under_large_seed_noise_and_knows_its_direction():
    base = np.tile([60.0, 70, 80, 90], (6, 1))
    comparisons = compare(cells_of([base, base + np.array([1, 1.1, 0.9, 1])]), "A0")
    assert [each.cell.verdict for each in comparisons] == ["better"] * 3 + ["worse"] * 3


def test_an_equal_difference_in_three_seeds_is_no_proof():
    [comparison] = compare(cells_of([[[70, 71, 72]], [[71, 72, 73]]]), "A0")
    assert (comparison.holds, comparison.adjusted_p) == (False, 0.25)


@pytest.mark.parametrize(("effect", "comparisons"), [(0.3, 1), (0.8, 1), (1.5, 6)])
def test_seeds_needed_against_the_noncentral_t(effect, comparisons):
    def power(n):
        return stats.nct.sf(stats.t.isf(0.025 / comparisons, n - 1), n - 1, effect * np.sqrt(n))

    assert abs(seeds_needed(effect, 1, comparisons) - next(n for n in range(2, 500) if power(n) >= 0.8)) <= 1
