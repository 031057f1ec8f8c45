"""Tables drawn from a known truth, for the tests and for benchmarks/verdicts.py."""

import numpy as np

from shiftsweep.analysis.summary.cells import Cell, SeedValue
from shiftsweep.analysis.summary.columns import Column
from shiftsweep.analysis.summary.comparisons import Verdict, compare
from shiftsweep.analysis.summary.rows import named_rows
from shiftsweep.analysis.summary.verdicts import verdict_notes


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


def default_tables(count, spreads, seeds=3, gap=0.0, seed_effect=3.0, decimals=9, environments=1):
    """The comparisons of test accuracy in `count` tables with an algorithm for each SD. The last leads by `gap`.

    An SD of 0 is a model that no seed changes. With several held-out environments, the SDs are those of each.
    """
    random, sds = np.random.default_rng(0), np.reshape(spreads, (-1, 1, 1))
    for _ in range(count):
        shared = random.normal(0, seed_effect, (1, environments, seeds)) * (sds > 0)
        values = 70 + shared + random.normal(size=(len(spreads), environments, seeds)) * sds
        values[-1] += gap
        yield compare(cells_of(values.round(decimals).mean(axis=1, keepdims=True)), "A0")


def share_with_a_false_claim(*arguments, **options):
    return np.mean([any(each.is_significant for each in table) for table in default_tables(*arguments, **options)])


def share_that_finds_the_gap(*arguments, **options):
    return np.mean([table[-1].verdict == Verdict.BETTER for table in default_tables(*arguments, **options)])


def share_that_rules_out_the_gap(*arguments, gap, **options):
    """Of the tables whose verdict says that no improvement is as large as the true one."""

    def is_wrong(table):
        [verdict] = verdict_notes(table)
        limit = verdict.values["ruled_out"]
        return limit is not None and limit < gap

    return np.mean([is_wrong(table) for table in default_tables(*arguments, gap=gap, **options)])
