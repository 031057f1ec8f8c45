"""One sweep's experiment: its training runs, a run for each column of its table, and one for the table's files."""

import html
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ...analysis.report.reliability_svg import reliability_svg
from ...datasets.core.options import digest
from ...trainables.metrics import METRICS
from ...trainables.store.layout import RunFile, is_key
from ...trainables.store.records import RunStatus, State
from ...trainables.store.results import Results
from .experiments import describe
from .listing import ListedRun, ListedSweep
from .mirror_content import (
    FINAL_STEP,
    SOURCE,
    STATUS,
    LoggedValue,
    Placement,
    Role,
    Values,
    curves_of,
    final_values,
    fingerprint,
    params_of,
    tags_of,
)
from .run_store import COLOR, FOLDER, NAME, PRIVATE, SUMMARY_KEY, RunContent, RunStore, StoredRun
from .table_content import ColumnRun, Table, read_table
from .views import ALL_RUNS, BARS, COLORS, CURVES, SHOWN_IN, TABLE, Views

REPORT = "report.html"
HAS_REPORT = f"{PRIVATE}report"
"""Emptied whenever the table changes, since its report is then replaced by a notice."""
TABLE_KEY = "table"
COLUMN_MILLISECONDS = 100_000
"""Columns are dated this long before the first run, a millisecond apart, so that MLflow lists them first, in order."""


@dataclass
class SweepMirror:
    results: Results
    store: RunStore
    views: Views
    folder_id: str
    runs: dict[str, StoredRun]
    """By key."""
    placements: dict[str, Placement] = field(default_factory=dict)
    """Of the runs that the table shows."""
    has_table: bool = False
    has_values: bool = False
    states: dict[str, State] = field(default_factory=dict)
    """Those of the started runs when the table was last written."""
    table_of: ListedSweep | None = None
    up_to_date: dict[str, tuple[ListedRun, Placement]] = field(default_factory=dict)
    """Finished runs that are fully mirrored, with the labels that they had then."""

    def sync_table(self, sweep: ListedSweep, started: list[str], on_progress: Callable[[], None]) -> None:
        """Read the table again if a run has changed its state or the sweep was launched again."""
        states, first_start = {}, int(sweep.launch.launched * 1000)
        for key in started:
            if key in self.up_to_date and key in self.states:
                states[key] = self.states[key]
            else:
                states[key] = (status := self.results.status(key)).state
                first_start = min(first_start, start_time(status) if status.latest else first_start)
        if sweep is self.table_of and states == self.states:
            return
        table = read_table(self.results, sweep.launch)
        start = self.runs[TABLE_KEY].start_time if TABLE_KEY in self.runs else first_start
        self._write_table_run(sweep.launch.name, table, start)
        placements: dict[str, Placement] = {}
        keys = [f"column {digest(column.name)}" for column in table.columns]
        with self.store.many_writes():
            for position, (key, column) in enumerate(zip(keys, table.columns, strict=True)):
                tags = {SHOWN_IN: self.views.mark, COLOR: COLORS[position % len(COLORS)]}
                self._write_column_run(key, column, tags, start - COLUMN_MILLISECONDS + position)
                tags |= {"column": column.name, "mlflow.parentRunId": self.runs[key].id}
                # Two labels may have the very same runs, and a run can have only one parent.
                placements |= {seed: column.placement(seed, tags) for seed in column.seeds if seed not in placements}
                on_progress()
        for key in [key for key, run in self.runs.items() if SUMMARY_KEY in run.tags]:
            if key not in (TABLE_KEY, *keys) and not self.store.retire(self.runs[key], {"role": Role.SUPERSEDED.value}):
                del self.runs[key]
        self._retire_forgotten(sweep)
        self.placements, self.has_table = placements, table.summary is not None
        self.has_values = any(column.values for column in table.columns)
        self._describe(table, start)
        self.table_of, self.states = sweep, states

    def _retire_forgotten(self, sweep: ListedSweep) -> None:
        """Runs that `clean --forget` has removed would otherwise stay in the table's views."""
        for key in [key for key, run in self.runs.items() if SUMMARY_KEY not in run.tags and key not in sweep.runs]:
            # On a shared server, the experiment also has the runs of other results folders.
            is_ours = self.runs[key].tags.get(FOLDER) == self.folder_id
            is_gone = is_ours and is_key(key) and not self.results.status(key).latest
            if is_gone and not self.store.retire(self.runs[key], {"role": Role.SUPERSEDED.value, "key": key}):
                del self.runs[key]

    def is_up_to_date(self, listed: ListedRun) -> bool:
        return self.up_to_date.get(listed.entry.key) == (listed, self._placement(listed))

    def sync_run(self, listed: ListedRun) -> None:
        key, placement = listed.entry.key, self._placement(listed)
        # Before the files are read, so that a change in between is found next time.
        files = fingerprint(self.results, key)
        status = self.results.status(key)
        if status.state in (State.PENDING, State.DAMAGED):
            return
        self._write(key, self._run_content(listed, status, placement, files))
        if status.finished and self.states.get(key) == status.state:
            self.up_to_date[key] = listed, placement

    def first_page(self) -> str:
        """Until the table has a number, the curves are all that there is to see."""
        return self.views.page(TABLE if self.has_values else ALL_RUNS)

    def _placement(self, listed: ListedRun) -> Placement:
        if listed.entry.searching:
            return Placement(Role.SEARCH)
        if not listed.current:
            return Placement(Role.SUPERSEDED)
        return self.placements.get(listed.entry.key) or Placement(Role.NOT_SELECTED if self.has_table else Role.PLANNED)

    def _run_content(self, listed: ListedRun, status: RunStatus, placement: Placement, files: object) -> RunContent:
        (entry, _, metrics), record, earlier = listed, status.record, placement.earlier

        def values() -> Values:
            final = final_values(self.results, record, earlier, metrics) if record else {}
            return final | curves_of(self.results.history(entry.key), metrics)

        def diagrams() -> str:
            with self.results.open_predictions(entry.key) as arrays:
                return reliability_svg(arrays)

        own = [[name, metric.key, metric.better] for name, metric in metrics.items() if name not in METRICS]
        spec = status.latest.spec if status.latest else None
        return RunContent(
            tags=tags_of(entry, status, placement),
            fingerprint=[files, status.finished, own, earlier and earlier.step],
            values=values,
            start_time=start_time(status),
            end_time=None
            if status.state == State.RUNNING
            else int((record.finished if record else time.time()) * 1000),
            status=STATUS[status.state],
            params=params_of(spec) if spec else {},
            files={"reliability.svg": diagrams} if record and self.results.has(entry.key, RunFile.PREDICTIONS) else {},
            growing=not status.finished,
        )

    def _write_table_run(self, sweep_name: str, table: Table, start: int) -> None:
        command = html.escape(shlex.join(["shiftsweep", "ui", sweep_name]))
        notice = (
            f'<!doctype html><meta charset="utf-8"><p style="font-family: sans-serif"><code>{command}</code> puts the '
            "report of the present table here. If you have just run that, reload this page in a moment.</p>"
        )
        tags = _summary_tags(TABLE_KEY, "The table and the report", Role.TABLE) | {HAS_REPORT: ""}
        numbers = [table.text, [column.values for column in table.columns]]
        files = table.files | {REPORT: lambda: notice}
        self._write(TABLE_KEY, RunContent(tags, numbers, dict, start, start, files=files, revised=True))

    def _write_column_run(self, key: str, column: ColumnRun, tags: dict[str, str], start: int) -> None:
        def values() -> Values:
            return {(name, FINAL_STEP): LoggedValue(value, start) for name, value in column.values.items()}

        tags = tags | column.entries | _summary_tags(key, column.name, Role.COLUMN)
        self._write(key, RunContent(tags, column.values, values, start, start, revised=True))

    def _write(self, key: str, content: RunContent) -> None:
        content.tags[FOLDER] = self.folder_id
        self.store.write(self.views.experiment_id, self.runs, key, content)

    def _describe(self, table: Table, created: int) -> None:
        run_id = self.runs[TABLE_KEY].id
        links = {name: self.views.page(name) for name in (TABLE, BARS, CURVES, ALL_RUNS)}
        links |= {"Report": self.views.file_page(run_id, REPORT), "Files": self.views.file_page(run_id, "table.txt")}
        describe(self.store.client, self.views.experiment_id, table.text, links, self.views.tags(table, created))


def _summary_tags(key: str, name: str, role: Role) -> dict[str, str]:
    return {SUMMARY_KEY: key, NAME: name[:250], "role": role.value, "mlflow.source.name": f"{SOURCE} table"}


def start_time(status: RunStatus) -> int:
    """An unknown one is just after 1970, since MLflow takes 0 for the present and the columns must come before it."""
    return max(int(status.latest.started * 1000) if status.latest else 0, 2 * COLUMN_MILLISECONDS)
