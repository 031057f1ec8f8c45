"""Tables drawn from a known truth, for the tests and for benchmarks/verdicts.py."""

import numpy as np

from shiftsweep.analysis.summary.cells import Cell, SeedValue
from shiftsweep.analysis.summary.columns import Column
from shiftsweep.analysis.summary.comparisons import Verdict, compare
from shiftsweep.analysis.summary.rows import named_rows


def cells_of(values, rows=("ood_test/acc", "ood_test/ece"), dataset="data"):
    """From an array (algorithms, rows, seeds). The algorithms are called A0, A1 and so on."""
    cells = []
    for number, by_row in enumerate(values):
        column = Column(dataset, {}, None, f"A{number}", {})
        for row, by_seed in zip(named_rows(rows, []), by_row, strict=False):
            cells.append(
                Cell(column, row, tuple(SeedValue("k", seed, 1, float(value)) for seed, value in enumerate(by_seed)))
            )
    return cells


def default_tables(count, spreads, seeds=3, gap=0.0, seed_effect=3.0, decimals=9):
    """The comparisons of `count` tables with an algorithm for each SD. The last leads by `gap` in test accuracy."""
    random = np.random.default_rng(0)
    for _ in range(count):
        noise = random.normal(size=(len(spreads), 6, seeds)) * np.reshape(spreads, (-1, 1, 1))
        values = 70 + random.normal(0, seed_effect, (1, 6, seeds)) + noise
        values[-1, 2] += gap
        yield compare(cells_of(values.round(decimals), ["acc", "ece"]), "A0")


def share_with_a_false_claim(*arguments, **options):
    return np.mean(
        [any(comparison.is_significant for comparison in table) for table in default_tables(*arguments, **options)]
    )


def share_that_finds_the_gap(*arguments, **options):
    return np.mean([table[-2].verdict == Verdict.BETTER for table in default_tables(*arguments, **options)])
