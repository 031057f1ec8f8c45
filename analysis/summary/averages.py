"""Further columns for each method: its mean over held-out environments, and over datasets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ...trainables.store.launches import Launch
from .cells import Cell, SeedValue
from .columns import Column, titled
from .published import PublishedValues
from .rows import Row
from .runs import RunState, ScoredRun

AVERAGE = "Average"


def average_cells(cells: Sequence[Cell], launch: Launch, published: PublishedValues) -> list[Cell]:
    """Only for a method that has a cell for every held-out environment."""
    # From the launch, because an environment whose search is still open has no column yet.
    held_out: dict[str, set[str]] = defaultdict(set)
    for run in launch.runs:
        if run.held_out and not run.left_out:
            held_out[titled(run.dataset, run.variant)].add(run.held_out)
    methods: dict[tuple[str, str], dict[Row, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.column.held_out and cell.row.environments is None:
            methods[cell.column.data.dataset, cell.column.title][cell.row].append(cell)
    averages = []
    for (dataset, _), by_row in methods.items():
        first = next(iter(by_row.values()))[0].column
        column = replace(first, held_out=AVERAGE, runs=_seeds(first), is_average=True)
        averages += [
            _average(column, row, parts, published)
            for row, parts in by_row.items()
            if len(parts) == len(held_out[dataset])
        ]
    return averages


def dataset_average_cells(cells: Sequence[Cell], launch: Launch) -> list[Cell]:
    """Only for a method that has a value on every dataset. Under `test_envs: each`, that is the dataset's average."""
    # From the launch, because a dataset whose searches are still open has no column yet.
    datasets = {titled(run.dataset, run.variant) for run in launch.runs}
    if len(datasets) < 2:
        return []
    methods: dict[str, dict[Row, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        has_value = cell.values or cell.is_infinite
        if has_value and cell.row.environments is None and (cell.column.is_average or not cell.column.held_out):
            methods[cell.column.title][cell.row].append(cell)
    averages = []
    for by_row in methods.values():
        if complete := {row: parts for row, parts in by_row.items() if len(parts) == len(datasets)}:
            column = _over_datasets([part.column for part in next(iter(complete.values()))])
            averages += [_average(column, row, parts, PublishedValues()) for row, parts in complete.items()]
    return averages


def _over_datasets(columns: list[Column]) -> Column:
    first = columns[0]
    return Column(
        f"{AVERAGE} of {len(columns)}",
        variant={},
        held_out=None,
        algorithm=first.algorithm,
        setting={} if first.title == first.method else first.setting,
        runs=_seeds(first),
        calibrator=first.calibrator,
        ensemble=first.ensemble,
        is_average=True,
    )


def _seeds(column: Column) -> tuple[ScoredRun, ...]:
    return tuple(
        ScoredRun("", run.seed, RunState.OK, classes=run.classes, attributes=run.attributes, imported=run.imported)
        for run in column.runs
    )


def _average(column: Column, row: Row, parts: list[Cell], published: PublishedValues) -> Cell:
    """Taken within each seed that has all the parts."""
    by_seed = [{value.seed: value.value for value in part.values} for part in parts]
    seeds = [seed for seed in by_seed[0] if all(seed in values for values in by_seed)]
    if column.ensemble and any(len(values) > len(seeds) for values in by_seed):
        # Some of an ensemble's pseudo-values do not give its value.
        seeds = []
    is_infinite = any(part.is_infinite for part in parts)
    return Cell(
        column,
        row,
        tuple(SeedValue(None, seed, None, fmean(values[seed] for values in by_seed)) for seed in seeds),
        published=published.find(column, row),
        examples=tuple(part.examples for part in parts),
        parts=tuple(parts),
        is_infinite=is_infinite,
        has_unbounded_spread=not is_infinite and any(part.has_unbounded_spread for part in parts),
        in_warmup=any(part.in_warmup for part in parts),
        saw_test_inputs=any(part.saw_test_inputs for part in parts),
        changed_code=tuple(sorted({module for part in parts for module in part.changed_code})),
    )
