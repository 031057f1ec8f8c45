"""A sweep's table in MLflow's terms: a run for each column, one for its files, and each training run's place.

The numbers are those of `table --format json`. `_read_cells` has all that is taken from the analysis besides.
"""

import html
import json
import math
import re
import shlex
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

from ...analysis.render.entries import cell_entry, short_entry
from ...analysis.render.table import render
from ...analysis.render.wording import verdicts
from ...analysis.summary.columns import titled, unique
from ...analysis.summary.rows import SPLIT_TITLES
from ...analysis.summary.summarize import Summary, View, summarize
from ...datasets.core.options import digest
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch, PlannedRun
from ...trainables.store.records import HistoryPoint, State
from ...trainables.store.results import Results
from .run_content import (
    COLOR,
    FINAL_STEP,
    FIRST_MEAN,
    MEAN,
    NAME,
    PRIVATE,
    SD,
    SOURCE_TAG,
    STATUS,
    SUMMARY_KEY,
    SUMMARY_SOURCE,
    LoggedValue,
    Placement,
    Role,
    RunContent,
    Values,
    key_part,
    run_name,
    short_label,
    split_rank,
)

MAX_ROWS = 30
"""MLflow limits the length of a saved view. The files have every row."""
FILES = {"table.txt": "text", "table.md": "markdown", "table.tex": "latex", "table.csv": "csv"}
REPORT = "report.html"
HAS_REPORT = f"{PRIVATE}report"
"""Emptied whenever the table changes, since its report is then replaced by a notice."""
TABLE_KEY = "table"
SHOWN_IN = "table"
"""The tag that the views filter on. Its value tells apart the results folders that share an experiment."""
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#882255", "#999933", "#332288")
COLUMN_MILLISECONDS = 100_000
"""Columns are dated this long before the first run, a millisecond apart, so that MLflow lists them in order."""
DIGEST_LENGTH = 36
SHORT = "short of the threshold"
UNFINISHED = (State.RUNNING, State.INTERRUPTED, State.PENDING)


@dataclass
class Column:
    method: str
    held_out: str | None
    dataset: str
    role: Role
    """That of its seeds."""
    label: str = ""
    """What tells it from the others, in short."""
    name: str = ""
    score: str = ""
    """Its entry in the first row, if that has a value."""
    loss: float = 0
    """That score, such that lower is better."""
    is_average: bool = False
    is_baseline: bool = False
    is_tested: bool = False
    verdict: str | None = None
    """Of that score against the baseline's."""
    parent: "Column | None" = None
    """The average of which it is a part."""
    entries: dict[str, str] = field(default_factory=dict)
    """Each row's text, as the table prints it."""
    values: dict[str, float] = field(default_factory=dict)
    seeds: dict[str, dict[str, str]] = field(default_factory=dict)
    """By key, each row's value as text."""
    states: set[State] = field(default_factory=set)
    """Of the runs that its values depend on."""

    @property
    def title(self) -> str:
        return f"{self.method} / {self.dataset}" + (f" → {self.held_out}" if self.held_out else "")

    @property
    def key(self) -> str:
        return f"column {digest(self.title)}"

    @property
    def depth(self) -> int:
        return 1 + self.parent.depth if self.parent else 0

    def add(self, row: str, text: str, part: dict[str, Any], decimals: int) -> None:
        self.entries[row] = text
        found = {f"{MEAN}/{row}": part.get("mean"), f"{SD}/{row}": part.get("std")}
        if row.startswith(split := f"{SPLIT_TITLES['ood_test']} "):
            found[f"{FIRST_MEAN}/{row.removeprefix(split)}"] = part.get("mean")
        self.values |= {key: value for key, value in found.items() if value is not None}
        for run in part.get("runs", ()):
            if run["key"]:
                self.seeds.setdefault(run["key"], {})[row] = f"{run['value']:z.{decimals}f}"


class Table:
    """The latest launch's table. `states` has the state of each of its runs."""

    def __init__(self, results: Results, launch: Launch, states: Mapping[str, State], start_time: int) -> None:
        self.launch, self.start_time = launch, start_time
        self.launched = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(launch.launched))
        datasets = {titled(run.dataset, run.variant) for run in launch.runs}
        self.only_dataset = next(iter(datasets)) if len(datasets) == 1 else None
        # A search's trials are over once it has decided, whatever their states.
        counted = [run for run in launch.runs if not run.searching or states[run.key] == State.RUNNING]
        self._states = {run.key: states[run.key] for run in counted}
        done = sum(state not in UNFINISHED for state in self._states.values())
        self.progress = f"{done} of {len(self._states)} runs" if done < len(self._states) else ""
        self.rows: list[str] = []
        """The test rows come first."""
        self.columns: list[Column] = []
        """An average comes before its parts."""
        self.verdicts: list[str] = []
        self.is_oracle = False
        """Whether test data chose any step or setting."""
        self._earlier: dict[str, HistoryPoint] = {}
        try:
            summary = summarize(results, launch, View())
        except ResultsError as error:
            self.text, self.exists = str(error), False
            self.files: dict[str, Callable[[], str]] = dict.fromkeys(FILES, partial(str, self.text))
            return
        self.text, self.verdicts, self.exists = render(summary, "text"), verdicts(summary), True
        self.is_oracle = any(note.code == "oracle" for note in summary.notes)
        self.files = {path: partial(render, summary, format_name) for path, format_name in FILES.items()}
        cells, self._earlier = _read_cells(summary)
        by_split = sorted(cells, key=lambda cell: split_rank(cell["split"]))
        self.rows = list(dict.fromkeys(cell["row"] for cell in by_split))[:MAX_ROWS]
        by_column, unfinished = defaultdict(list), defaultdict(list)
        for cell in cells:
            by_column[cell["algorithm"], cell["held_out"], cell["dataset"]].append(cell)
        for run in counted:
            if states[run.key] in UNFINISHED:
                unfinished[run.algorithm].append(run)
                unfinished[titled(run.algorithm, run.setting)].append(run)
        for (method, *_), its_cells in by_column.items():
            self.columns += self._columns(its_cells, unfinished[method])
        _nest(self.columns)
        self.columns.sort(key=lambda column: column.depth)

    @property
    def leading(self) -> list[Column]:
        """The columns that are no part of an average."""
        return [column for column in self.columns if not column.parent]

    @cached_property
    def colours(self) -> dict[str, str]:
        """By method. The first six are those of the report."""
        return dict(zip(unique(column.method for column in self.columns), cycle(COLORS), strict=False))

    @property
    def has_values(self) -> bool:
        return any(column.values for column in self.columns)

    def contents(self, mark: str) -> tuple[dict[str, RunContent], dict[str, Placement]]:
        """The runs that stand for the table, parents first, and the places of the training runs that it shows."""
        contents = {TABLE_KEY: self._table_run()}
        placements: dict[str, Placement] = {}
        for position, column in enumerate(self.columns):
            key, tags = column.key, {SHOWN_IN: mark, COLOR: self.colours[column.method]}
            contents[key] = _column_run(column, tags, self.start_time - COLUMN_MILLISECONDS + position)
            for seed, entries in column.seeds.items():
                score, its_tags = entries.get(self.rows[0], ""), tags | {"column": column.title} | entries
                # Two labels may have the very same runs, and a run can have only one parent.
                placements.setdefault(seed, Placement(column.role, key, score, its_tags, self._earlier.get(seed)))
        return contents, placements

    def _columns(self, cells: list[dict[str, Any]], unfinished: list[PlannedRun]) -> list[Column]:
        """The runs that fell short of their threshold are in a column of their own, as in the table."""
        first = cells[0]
        held_out, dataset = first["held_out"], first["dataset"]
        whole = Column(first["algorithm"], held_out, dataset, Role.REPORTED, is_average=first["is_average"])
        whole.is_baseline = first["is_baseline"]
        short = Column(f"{first['algorithm']}, {SHORT}", held_out, dataset, Role.SHORT)
        for key in first["keys"]:
            is_short = any(run["key"] == key and run["state"] == SHORT for run in first["excluded"])
            (short if is_short else whole).seeds[key] = {}
        for cell in cells:
            if cell["row"] == self.rows[0]:
                whole.is_tested, whole.verdict = cell["is_tested"], cell["verdict"]
                whole.loss, short.loss = cell["loss"], math.inf
            if cell["row"] in self.rows:
                whole.add(cell["row"], cell["text"], cell, cell["decimals"])
                short.add(cell["row"], cell["short_text"], cell["short"] or {}, cell["decimals"])
        whole.states = {State(run["state"]) for run in first["excluded"] if run["state"] in ("diverged", "failed")}
        whole.states |= {self._states[key] for key in whole.seeds if key in self._states}
        # Another setting or draw may yet be selected, so those count too.
        whole.states |= {
            self._states[run.key]
            for run in unfinished
            if (whole.is_average or run.held_out == held_out)
            and ((whole.is_average and not held_out) or titled(run.dataset, run.variant) == dataset)
        }
        columns = [each for each in (whole, short) if each.seeds or (each is whole and not short.seeds)]
        for column in columns:
            column.score = column.entries[self.rows[0]] if f"{MEAN}/{self.rows[0]}" in column.values else ""
            names = column.method, held_out, None if dataset == self.only_dataset else dataset
            column.name, column.label = run_name(column.score, *names), short_label(*names)
        return columns

    def _table_run(self) -> RunContent:
        """The runs that are in no column are listed under it, so that they do not push the columns out of sight."""
        command = html.escape(shlex.join(["shiftsweep", "ui", self.launch.name]))
        notice = (
            f'<!doctype html><meta charset="utf-8"><p style="font-family: sans-serif"><code>{command}</code> puts the '
            "report of the present table here. If you have just run that, reload this page in a moment.</p>"
        )
        tags = _summary_tags(TABLE_KEY, "Report, files and other runs", Role.TABLE) | {HAS_REPORT: ""}
        numbers, start = [self.text, [each.values for each in self.columns]], self.start_time - COLUMN_MILLISECONDS - 1
        files, status = self.files | {REPORT: lambda: notice}, _joint_status(self._states.values())
        return RunContent(tags, numbers, dict, status, start, start, files=files, revised=True)


def _nest(columns: list[Column]) -> None:
    """So MLflow lists the averages, and unfolds each into its parts."""
    averages = {(each.method, each.held_out and each.dataset): each for each in columns if each.is_average}
    for column in columns:
        of_dataset = averages.get((column.method, column.dataset)) if column.held_out else None
        of_all = averages.get((column.method, None))
        column.parent = next((each for each in (of_dataset, of_all) if each and each is not column), None)


def report_page(results: Results, launch: Launch) -> str:
    # Imported late, since only a report needs matplotlib.
    from ...analysis.report.page import write_report

    with tempfile.TemporaryDirectory() as scratch:
        return write_report(results, launch, View(floors=True), Path(scratch)).read_text("utf-8")


def _read_cells(summary: Summary) -> tuple[list[dict[str, Any]], dict[str, HistoryPoint]]:
    """The JSON's cells with what is printed of them, and the scores of runs that are shown at an earlier step."""
    cells, earlier = json.loads(render(summary, "json"))["cells"], {}
    tested = {pair.cell.key for pair in summary.comparisons if pair.adjusted_p is not None}
    for fields, cell in zip(cells, summary.cells, strict=True):
        fields |= {
            "row": key_part(re.sub(r"[,:] ", " - ", cell.row.title)),
            "decimals": cell.row.decimals,
            "text": cell_entry(cell, summary.verdicts.get(cell.key)).text,
            "loss": math.inf if cell.mean is None else cell.row.loss(cell.mean),
            "is_tested": cell.key in tested,
            "is_baseline": summary.baseline in (cell.column.method, cell.column.title),
            "short_text": short_entry(cell).text,
            "is_average": cell.column.is_average,
            "keys": [run.key for run in cell.column.runs if run.key],
        }
        for run in cell.column.runs:
            if run.is_milestone and run.step is not None and run.key not in earlier:
                earlier[run.key] = HistoryPoint(step=run.step, time=0, training={}, scores=run.scores)
    return cells, earlier


def _column_run(column: Column, tags: dict[str, str], start: int) -> RunContent:
    def values() -> Values:
        return {(name, FINAL_STEP): LoggedValue(value, start) for name, value in column.values.items()}

    tags = tags | column.entries | {"column": column.title} | _summary_tags(column.key, column.name, Role.COLUMN)
    # MLflow's own view has room for little more of a name than the score.
    dataset = short_label(column.method, column.held_out), short_label(column.dataset)[:DIGEST_LENGTH]
    status, parent = _joint_status(column.states), column.parent.key if column.parent else None
    return RunContent(tags, column.values, values, status, start, start, parent, dataset=dataset, revised=True)


def _summary_tags(key: str, name: str, role: Role) -> dict[str, str]:
    return {SUMMARY_KEY: key, NAME: name, "role": role.value, SOURCE_TAG: SUMMARY_SOURCE}


def _joint_status(states: Iterable[State]) -> str:
    """FINISHED only if all those runs are."""
    statuses = {STATUS[state] for state in states}
    return next((each for each in ("RUNNING", "FAILED", "KILLED", "SCHEDULED") if each in statuses), "FINISHED")
