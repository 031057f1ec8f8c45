"""The grids that only the report has."""

from collections.abc import Iterator
from dataclasses import replace

from ...trainables.metrics.temperature import fit_temperature
from ..render.entries import EMPTY, Entry, Grid, Heading, number, spread_text
from ..render.layouts import grids
from ..summary.cells import Cell, SeedValue
from ..summary.columns import Column, by_data, without_added
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import has_logits, read_logits
from ..summary.summarize import Summary


def environment_grids(detail: Summary, layout: str) -> Iterator[tuple[str, list[Grid]]]:
    """For each dataset or held-out environment, since each has environments of its own."""
    cells = detail.cells_by_column()
    for data, columns in by_data(detail.columns):
        own = [cell for column in columns for cell in cells[column.key]]
        scored = {cell.row for cell in own if cell.values or cell.short or cell.is_infinite}
        own = [cell for cell in own if cell.row in scored or not cell.row.environments]
        yield data, grids(replace(detail, columns=tuple(columns), cells=tuple(own)), layout)


def own_temperature_grids(summary: Summary) -> Iterator[tuple[str, Grid]]:
    """The best temperature for each environment alone. It is shown as a diagnostic, and never applied."""
    for data, columns in by_data(without_added(summary.columns)):
        fitted: dict[str, list[list[SeedValue]]] = {}
        for index, column in enumerate(columns):
            for run in (run for run in column.usable if has_logits(summary.results, run)):
                for split, envs in read_logits(summary.results, run).items():
                    for env, pair in envs.items():
                        row = fitted.setdefault(f"{SPLIT_TITLES[split]} {env}", [[] for _ in columns])
                        row[index].append(SeedValue(run.key, run.seed, run.step, fit_temperature([pair])))
        rows = [
            (title, [Entry(spread_text(values, len(c.runs), 2)) for values, c in zip(row, columns, strict=True)])
            for title, row in fitted.items()
        ]
        if rows:
            yield data, Grid([Heading(data, column.title) for column in columns], rows)


def run_grids(summary: Summary) -> Iterator[tuple[str, list[Grid]]]:
    cells = summary.cells_by_column()
    for data, columns in by_data(summary.columns):
        yield data, [_run_grid(column, cells[column.key]) for column in columns if not column.ensemble]


def _run_grid(column: Column, cells: list[Cell]) -> Grid:
    """Every run, with its value in every row."""
    runs = column.runs
    rows = [
        ("Key", [run.key for run in runs]),
        ("State", [run.state.value for run in runs]),
        ("Step", [EMPTY if run.step is None else str(run.step) for run in runs]),
    ]
    settings = {choice.seed: choice.setting for choice in column.selection.trials}
    for name in dict.fromkeys(name for setting in settings.values() for name in setting):
        rows.append((name, [settings.get(run.seed, {}).get(name, EMPTY) for run in runs]))
    for cell in cells:
        texts = {value.key: number(value.value, cell.row.decimals + 1) for value in cell.values + cell.short}
        rows.append((cell.row.title, [texts.get(run.key, EMPTY) for run in runs]))
    headings = [Heading(column.title, f"seed {run.seed}") for run in runs]
    return Grid(headings, [(title, [Entry(text) for text in texts]) for title, texts in rows])
