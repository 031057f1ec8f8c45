"""Cells and comparisons arranged as grids."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...trainables.metrics import SPLITS
from ..summary.cells import Cell, CellKey
from ..summary.columns import DataKey, grouped
from ..summary.comparisons import Comparison
from ..summary.rows import SPLIT_TITLES, Row
from ..summary.runs import RunState
from ..summary.summarize import Summary, has_many_methods
from .entries import (
    EMPTY,
    Entry,
    Grid,
    Heading,
    cell_entry,
    interval_text,
    number,
    published_entry,
    short_entry,
    verdict_sentence,
)

PUBLISHED = "published"
AUTO, ROWS, COLUMNS = LAYOUTS = ("auto", "rows", "columns")
"""What each algorithm gets."""
MAX_MEASURES_ACROSS = 12
MIN_DIFFERENCE_DECIMALS = 2


def grids(summary: Summary, layout: str = AUTO) -> list[Grid]:
    """`layout` is one of LAYOUTS. Under `test_envs: each`, a dataset always has a row for each algorithm."""
    by_column = summary.cells_by_column()
    rows_of = {column.data.dataset: tuple(cell.row for cell in by_column[column.key]) for column in summary.columns}
    averaged = tuple(dict.fromkeys(cell.row for cell in summary.cells if cell.column.spans_datasets))
    fixed_test_envs = {column.data.dataset for column in summary.columns if not column.held_out}
    held_out: list[Cell] = []
    groups: dict[tuple[Row, ...], list[list[Cell]]] = defaultdict(list)
    for cells in by_column.values():
        column = cells[0].column
        rows = averaged if column.spans_datasets else rows_of[column.data.dataset]
        if (
            column.held_out
            and column.data.dataset not in fixed_test_envs
            and all(row.environments is None for row in rows)
        ):
            held_out += cells
            # It stands again beside the average over datasets, of which it is a part.
            if column.is_average and (parts := [cell for cell in cells if cell.row in averaged]):
                groups[averaged].append(parts)
        else:
            groups[rows].append(cells)
    if layout == ROWS or (layout == AUTO and _suits_rows(summary, max(map(len, groups), default=0), bool(held_out))):
        made = _algorithm_grids([cell for columns in groups.values() for cells in columns for cell in cells], summary)
    else:
        made = [_grid(rows, columns, summary) for rows, columns in groups.items()]
    repeated = {cell.key for columns in groups.values() for cells in columns for cell in cells}
    return made + _held_out_grids(held_out, summary, repeated)


def _suits_rows(summary: Summary, measures: int, has_held_out: bool) -> bool:
    """The longer of the two lists, of methods and of measures, runs down the page."""
    has_averages = any(cell.column.spans_datasets for cell in summary.cells)
    methods = len({column.title for column in summary.columns})
    is_wanted = has_many_methods(summary.columns) or (has_held_out and has_averages)
    return is_wanted and measures <= max(methods, MAX_MEASURES_ACROSS)


def _grid(rows: tuple[Row, ...], columns: list[list[Cell]], summary: Summary) -> Grid:
    headings, printed = [], []
    for cells in columns:
        column, by_row = cells[0].column, {cell.row: cell for cell in cells}
        for title, entries in _series(column.title, [by_row.get(row) or Cell(column, row) for row in rows], summary):
            headings.append(Heading(column.data_title, title))
            printed.append(entries)
    lines = [(row.title, [entries[n] for entries in printed]) for n, row in enumerate(rows)]
    return Grid(headings, lines, splits=frozenset(row.split for row in rows))


def _algorithm_grids(cells: list[Cell], summary: Summary) -> list[Grid]:
    """One dataset has its measures across. Several have a grid for each split, with the datasets under each measure."""
    if len({cell.column.data for cell in cells}) == 1:
        cells = sorted(cells, key=lambda cell: SPLITS.index(cell.row.split))
        return [_by_algorithm(cells[0].column.data_title, cells, _split_and_measure, summary)]
    order = {row: position for position, row in enumerate(dict.fromkeys(cell.row for cell in cells))}
    cells = sorted(cells, key=lambda cell: (order[cell.row], cell.column.spans_datasets))
    return [
        _by_algorithm("", chosen, _measure_and_data, summary)
        for split in reversed(SPLITS)
        if (chosen := [cell for cell in cells if cell.row.split == split])
    ]


def _split_and_measure(cell: Cell) -> Heading:
    split = SPLIT_TITLES[cell.row.split]
    return Heading(split, cell.row.title.removeprefix(f"{split} "))


def _measure_and_data(cell: Cell) -> Heading:
    column = cell.column
    return Heading(cell.row.title, column.data.dataset if column.is_average else column.data_title)


def _held_out_grids(cells: list[Cell], summary: Summary, repeated: set[CellKey]) -> list[Grid]:
    """DomainBed's layout: a row for each algorithm, a column for each held-out environment, and their average."""
    blocks: dict[tuple[str, Row], list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell.column.is_average):
        blocks[cell.column.data.dataset, cell.row].append(cell)
    return [
        replace(
            _by_algorithm(row.title, block, _held_out, summary),
            title=f"{dataset}, {row.title}{' (%)' * row.definition.percent} on each held-out environment",
            is_breakdown=any(cell.key in repeated for cell in block),
        )
        for (dataset, row), block in blocks.items()
    ]


def _held_out(cell: Cell) -> Heading:
    return Heading(cell.column.data.dataset, cell.column.held_out or "")


def _by_algorithm(corner: str, cells: list[Cell], heading_of: Callable[[Cell], Heading], summary: Summary) -> Grid:
    headings = {(cell.column.data, cell.row): heading_of(cell) for cell in cells}
    methods: dict[str, dict[tuple[DataKey, Row], Cell]] = defaultdict(dict)
    for cell in cells:
        methods[cell.column.title][cell.column.data, cell.row] = cell
    lines = [
        line for title, own in methods.items() for line in _series(title, [own.get(key) for key in headings], summary)
    ]
    return Grid(list(headings.values()), lines, corner, splits=frozenset(cell.row.split for cell in cells))


def _series(title: str, cells: Sequence[Cell | None], summary: Summary) -> list[tuple[str, list[Entry]]]:
    """A method's entries, then those of its short runs and the published ones, where there are any."""
    present, empty = [cell for cell in cells if cell], Entry(EMPTY)
    verdicts, spread = summary.verdicts, summary.view.spread
    has_short, series = any(cell.short for cell in present), []
    if not has_short or any(cell.values for cell in present):
        entries = [
            cell_entry(cell, verdicts.get(cell.key), spread, cell.key in summary.best) if cell else empty
            for cell in cells
        ]
        series.append((title, entries))
    if has_short:
        series.append((f"{title}, {RunState.SHORT}", [short_entry(cell, spread) if cell else empty for cell in cells]))
    if any(cell.published for cell in present):
        series.append((f"{title}, {PUBLISHED}", [published_entry(cell) if cell else empty for cell in cells]))
    return series


def comparison_grid(comparisons: Sequence[Comparison]) -> Grid:
    titles, numbers = _comparison_numbers(comparisons)
    rows = [
        (
            f"{each.cell.column.data_title}: {_versus(each)}",
            [Entry(each.cell.row.title), *entries, Entry(verdict_sentence(each))],
        )
        for each, entries in zip(comparisons, numbers, strict=True)
    ]
    headings = [Heading("", title) for title in ["Measure", *titles, "Verdict"]]
    return Grid(headings, rows, "Comparison", left=(0, 1, len(headings)))


def comparison_panels(comparisons: Sequence[Comparison]) -> list[Grid]:
    """Only the numbers, in a grid for each dataset and measure."""
    titles, numbers = _comparison_numbers(comparisons)
    panels = grouped(
        ((each.cell.column.data_title, each.cell.row.title), (_versus(each), entries))
        for each, entries in zip(comparisons, numbers, strict=True)
    )
    return [Grid([Heading(data, title) for title in titles], rows, row) for (data, row), rows in panels.items()]


def _versus(comparison: Comparison) -> str:
    return f"{comparison.cell.column.title} vs {comparison.baseline.column.title}"


def _comparison_numbers(comparisons: Sequence[Comparison]) -> tuple[list[str], list[list[Entry]]]:
    """The columns' titles, and each comparison's entries."""
    rows, over_examples = [], any(comparison.example_interval for comparison in comparisons)
    for comparison in comparisons:
        difference, decimals = comparison.difference, max(comparison.cell.row.decimals, MIN_DIFFERENCE_DECIMALS)
        intervals = [difference.interval, *[comparison.example_interval] * over_examples]
        texts = [
            str(difference.n) if comparison.is_paired else "none ({} vs {})".format(*map(len, comparison.compared)),
            number(difference.mean, decimals, signed=True),
            *(interval_text(interval, decimals, signed=True) for interval in intervals),
            EMPTY if comparison.adjusted_p is None else f"{comparison.adjusted_p:.2g}",
        ]
        rows.append([Entry(text) for text in texts])
    kinds = ["95% over seeds", "95% over examples"] if over_examples else ["95% interval"]
    return ["Pairs", "Difference", *kinds, "Holm p"], rows
