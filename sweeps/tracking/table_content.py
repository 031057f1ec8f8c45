"""A sweep's table in MLflow's terms: a run for each column, and each training run's place under one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ...analysis.render.entries import cell_entry, number, short_entry
from ...analysis.render.table import render
from ...analysis.summary.cells import Cell, SeedValue, mean_of, std_of
from ...analysis.summary.rows import Row
from ...analysis.summary.runs import RunState, ScoredRun
from ...analysis.summary.summarize import Summary, View, summarize
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.records import HistoryPoint
from ...trainables.store.results import Results
from .mirror_content import MEAN, SD, Placement, Role, key_part, split_rank

MAX_ROWS = 30
"""MLflow limits the length of a saved view. The description and the files have every row."""
FILES = {"table.txt": "text", "table.md": "markdown", "table.tex": "latex", "table.csv": "csv"}


@dataclass
class ColumnRun:
    name: str
    role: Role
    """That of its seeds."""
    entries: dict[str, str] = field(default_factory=dict)
    """Each row's text, as the table prints it."""
    values: dict[str, float] = field(default_factory=dict)
    seeds: dict[str, tuple[ScoredRun, dict[str, str]]] = field(default_factory=dict)
    """By key, with each row's value as text."""

    def add(self, cell: Cell, text: str, seeds: tuple[SeedValue, ...]) -> None:
        row = row_name(cell.row)
        self.entries[row] = text
        found = {f"{MEAN}/{row}": mean_of(seeds), f"{SD}/{row}": std_of(seeds)}
        self.values |= {key: value for key, value in found.items() if value is not None}
        for seed in seeds:
            if seed.key in self.seeds:
                self.seeds[seed.key][1][row] = number(seed.value, cell.row.decimals)

    def placement(self, key: str, tags: dict[str, str]) -> Placement:
        (run, entries), earlier = self.seeds[key], None
        if run.is_milestone and run.step is not None:
            earlier = HistoryPoint(step=run.step, time=0, training={}, scores=run.scores)
        return Placement(self.role, tags | entries, earlier)


@dataclass(frozen=True)
class Table:
    text: str
    """As `shiftsweep table` prints it, or why there is none."""
    summary: Summary | None = None
    rows: tuple[str, ...] = ()
    """The test rows come first."""
    columns: tuple[ColumnRun, ...] = ()

    @property
    def files(self) -> dict[str, Callable[[], str]]:
        if self.summary is None:
            return dict.fromkeys(FILES, partial(str, self.text))
        return {path: partial(render, self.summary, format_name) for path, format_name in FILES.items()}


def read_table(results: Results, launch: Launch) -> Table:
    try:
        summary = summarize(results, launch, View())
    except ResultsError as error:
        return Table(str(error))
    by_split = sorted(summary.cells, key=lambda cell: split_rank(cell.row.split))
    rows = tuple(dict.fromkeys(row_name(cell.row) for cell in by_split))[:MAX_ROWS]
    columns: list[ColumnRun] = []
    for cells in summary.cells_by_column().values():
        columns += _column_runs(summary, cells, rows)
    return Table(render(summary, "text"), summary, rows, tuple(columns))


def row_name(row: Row) -> str:
    """Its title, in the characters that MLflow allows in a name."""
    return key_part(re.sub(r"[,:] ", " - ", row.title))


def _column_runs(summary: Summary, cells: list[Cell], rows: tuple[str, ...]) -> list[ColumnRun]:
    """The runs that fell short of their threshold are in a column of their own, as in the table."""
    column = cells[0].column
    whole = ColumnRun(f"{column.title} / {column.data_title}", Role.REPORTED)
    short = ColumnRun(f"{column.title}, {RunState.SHORT} / {column.data_title}", Role.SHORT)
    for run in filter(lambda run: run.key, column.runs):
        (short if run in column.short else whole).seeds[run.key] = run, {}
    for cell in cells:
        if row_name(cell.row) in rows:
            entry = cell_entry(cell, summary.verdicts.get(cell.key))
            whole.add(cell, entry.text + " *" * entry.bold, cell.values)
            short.add(cell, short_entry(cell).text, cell.short)
    return [each for each in (whole, short) if each.seeds or (each is whole and not short.seeds)]
