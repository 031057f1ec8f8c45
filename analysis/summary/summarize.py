"""A sweep's results as cells and comparisons, before any layout. `summarize` is the place to start reading."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...trainables.metrics.calibrators import TEMPERATURE
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from ..stats.calibration import DEFAULT_ESTIMATOR, Estimator
from .added_columns import Additions, add_columns, with_baseline
from .cells import (
    DEFAULT_SPREAD,
    SPREADS,
    Cell,
    CellKey,
    average_cells,
    dataset_average_cells,
    make_cell,
    where_sets_exist,
)
from .columns import Column, ColumnKey, read_columns, with_soups, without_added, without_soups
from .comparisons import Comparison, Verdict, compare
from .decisions import Decisions, decisions_for
from .domainbed import published_under
from .ensembles import Ensemble
from .examples import with_examples
from .ids import DataAtHand
from .intervals import ExampleIntervals
from .joins import Join, SweepPart, join
from .launches import not_found, sweeps_of
from .published import PublishedValues, published_values
from .rows import Row, default_rows, environments_of, fitted_to_data, named_rows, with_conformal_rows, with_environments
from .runs import Logits, ScoredRun, TopLabels, has_logits, top_labels_of
from .scoring import Scorer
from .selection import LEAVE_ONE_OUT, NEAREST_METRIC, rule_for, select, select_in_trials

FROM_FILE = "as in the sweep file"
MANY_METHODS = 5
"""From this many, a table has a row for each, and an average over its datasets."""


@dataclass(frozen=True)
class View:
    """What the user asked to see. `analysis.table` describes each field."""

    estimator: Estimator = DEFAULT_ESTIMATOR
    rows: Sequence[str] | None = None
    environments: bool = False
    select: str | None = FROM_FILE
    at: str | None = None
    temperature: Sequence[str] | None = None
    """Algorithms that get a scaled column too. An empty list means all of them."""
    baseline: str | None = None
    floors: bool = False
    published: bool = True
    spread: str = DEFAULT_SPREAD
    average: bool | None = None
    """Over datasets. With None, a table has it if it has MANY_METHODS."""
    scaled_datasets: Collection[str] | None = None
    """For the report's own column: limits `temperature` to these, each named with its variant, and to single runs."""
    calibrate: str | Sequence[str] = ()
    """Calibrators that every algorithm gets a column for."""
    ensemble: bool = False
    conformal: float | None = None
    intervals: bool = False
    data_dir: str | Path | None = None

    @property
    def additions(self) -> Additions:
        calibrated: dict[str, Sequence[str]] = {} if self.temperature is None else {TEMPERATURE: self.temperature}
        calibrated |= {name: [] for name in ([self.calibrate] if isinstance(self.calibrate, str) else self.calibrate)}
        return Additions(calibrated, self.ensemble, self.scaled_datasets)


@dataclass(frozen=True)
class Summary:
    results: Results
    launch: Launch
    view: View
    scorer: Scorer
    all_settings: tuple[Column, ...]
    """Every column as it was read: before `at`, selection, calibrators and ensembles."""
    columns: tuple[Column, ...]
    """Those shown, without the averages over held-out environments or datasets."""
    cells: tuple[Cell, ...]
    selected_on: str | None
    baseline: str
    comparisons: tuple[Comparison, ...]
    ensembles: Mapping[ColumnKey, Ensemble]
    left_out: tuple[tuple[Column, str], ...]
    """The calibrated columns and the ensembles that could not be made, each with a clause that says why."""
    join: Join
    """The sweeps that it shows. With several, `selected_on` is None, and each of `by_sweep` has its own."""
    with_units: Sequence[str] = ()
    """The datasets whose intervals resample whole units."""

    @cached_property
    def by_sweep(self) -> list["Summary"]:
        """Each sweep's columns and cells, with its own launch."""
        if len(self.join.parts) == 1:
            return [self]
        return [self._of(part) for part in self.join.parts if part.columns]

    def _of(self, part: SweepPart) -> "Summary":
        own = {(column.data, column.algorithm) for column in part.columns}
        return replace(
            self,
            launch=part.launch,
            all_settings=part.all_settings,
            columns=tuple(column for column in self.columns if (column.data, column.algorithm) in own),
            cells=tuple(cell for cell in self.cells if (cell.column.data, cell.column.algorithm) in own),
            selected_on=part.selected_on,
            join=Join(part.launch, (part,)),
        )

    @cached_property
    def verdicts(self) -> dict[CellKey, Verdict]:
        """Of the cells whose difference from the baseline holds."""
        return {comparison.cell.key: verdict for comparison in self.comparisons if (verdict := comparison.verdict)}

    @cached_property
    def has_infinite_cells(self) -> bool:
        return any(cell.is_infinite for cell in self.cells)

    @property
    def without_logits(self) -> set[str]:
        """The keys of the runs whose logits some cell needed, but which were not kept."""
        return {key for cell in self.cells for key in cell.without_logits}

    def values(self, column: Column, row: Row) -> list[float]:
        """The row's value in each of the column's models that has one. Figures also show what no cell holds."""
        if column.ensemble:
            found = [self.ensembles[column.key].value(row)]
        else:
            scored = (self.scorer.scores(run, [row.metric], column.calibrator) for run in column.usable)
            found = [row.value(each.scores) for each in scored]
        return [] if math.inf in found else [value for value in found if value is not None]

    def predictions(self, column: Column) -> Iterator[tuple[ScoredRun, Logits]]:
        """The logits that the column's cells were scored on, each with the run whose examples they are for."""
        if column.ensemble:
            return self.ensembles[column.key].predictions()
        runs = (run for run in column.usable if has_logits(self.results, run))
        return ((run, self.scorer.logits(run, column.calibrator)) for run in runs)

    def top_labels(self, column: Column) -> list[TopLabels]:
        """As `predictions`, but also for a run that kept only its confidences."""
        if column.ensemble:
            return [top_labels_of(logits) for _, logits in self.predictions(column)]
        return [found for run in column.usable if (found := self.scorer.top_labels(run, column.calibrator))]

    def cells_by_column(self) -> dict[ColumnKey, list[Cell]]:
        grouped: dict[ColumnKey, list[Cell]] = {}
        for cell in self.cells:
            grouped.setdefault(cell.column.key, []).append(cell)
        return grouped


def summarize(results: Results, launch: Launch, view: View) -> Summary:
    """`launch` may be a `JoinedLaunch`."""
    _check_view(launch, view)
    joined = join(results, launch, [_read_sweep(results, sweep, view) for sweep in sweeps_of(launch)])
    data = DataAtHand(view.data_dir)
    launch, columns = joined.launch, with_examples(results, joined.columns, data)
    scorer = Scorer(results, view.estimator, view.floors, decisions_for(launch, view.conformal, view.rows))
    added = add_columns(columns, with_baseline(view.additions, columns, view.baseline), scorer, data)
    columns = added.columns

    published = published_values(launch.published if view.published and view.at is None else None, view.estimator)
    rows = _rows_by_dataset(columns, joined, view, published, scorer.decisions)
    cells = [
        make_cell(column, row, scorer, published.find(column, row), added.ensembles.get(column.key))
        for column in columns
        for row in rows[column.data.dataset]
    ]
    _require_some_logits(results, columns, cells, view, scorer.decisions)
    if view.conformal:
        cells = where_sets_exist(cells)
    cells += average_cells(cells, launch, published)
    if view.average or (view.average is None and has_many_methods(without_added(columns)) and not joined.separated):
        cells += dataset_average_cells(cells, launch)
    cells = [replace(cell, spread=view.spread) for cell in cells]

    baseline = _choose_baseline(columns, view.baseline, launch.baseline)
    summary = Summary(
        results=results,
        launch=launch,
        view=view,
        scorer=scorer,
        all_settings=tuple(joined.all_settings),
        columns=tuple(columns),
        cells=tuple(cells),
        selected_on=joined.parts[0].selected_on if len(joined.parts) == 1 else None,
        baseline=baseline,
        comparisons=compare(cells, baseline),
        ensembles=added.ensembles,
        left_out=tuple(added.left_out),
        join=joined,
    )
    if not view.intervals:
        return summary
    intervals = ExampleIntervals(results, view.estimator, data, summary.predictions)
    with_intervals, comparisons = intervals.added_to(summary.cells, summary.comparisons)
    return replace(summary, cells=with_intervals, comparisons=comparisons, with_units=intervals.with_units)


def _read_sweep(results: Results, launch: Launch, view: View) -> SweepPart:
    all_settings = read_columns(results, launch)
    if not all_settings:
        raise ResultsError(f"{launch.name} has nothing to show until a search ends. See `shiftsweep status`.")
    if view.at:
        derived = {run.key for run in launch.runs if run.derived}
        all_settings = [column for column in all_settings if derived.isdisjoint(run.key for run in column.runs)]
        if not all_settings:
            raise ResultsError("--at shows another step of training, but all these runs are derived from others.")
    # Imported predictions have neither settings nor steps to choose among.
    selected_on, columns = (
        (None, all_settings) if launch.imported_from else _selected(results, launch, view, without_soups(all_settings))
    )
    if not view.at:
        columns = with_soups(columns, all_settings)
    if launch.protocol and selected_on and not launch.published:
        launch = launch.model_copy(update={"published": published_under(selected_on, launch.protocol)})
    return SweepPart(launch, tuple(all_settings), tuple(columns), selected_on)


def has_many_methods(columns: Iterable[Column]) -> bool:
    """A temperature does not count, so that adding one leaves the layout as it was."""
    return len({column.title for column in columns if not column.is_scaled_copy}) >= MANY_METHODS


def _check_view(launch: Launch, view: View) -> None:
    if view.spread not in SPREADS:
        raise not_found("spread", view.spread, list(SPREADS))
    if view.at and any(sweep.protocol for sweep in sweeps_of(launch)):
        raise ResultsError("under a protocol, --select chooses the step, so --at does not apply")
    needs_logits = view.floors or view.estimator != DEFAULT_ESTIMATOR
    needs_logits |= bool(view.additions.calibrated or view.ensemble or view.conformal)
    if launch.is_imported and (needs_logits or any(row.rpartition("/")[2] != "acc" for row in view.rows or ())):
        raise ResultsError(
            f"{launch.name} was imported from DomainBed, which records only accuracy. It has no logits, and so no "
            "ECE, temperature or other metric. To get those, train it with `protocol: domainbed`."
        )


def _selected(results: Results, launch: Launch, view: View, settings: list[Column]) -> tuple[str | None, list[Column]]:
    """The rule or metric that selects, and the columns that it leaves."""
    asked = launch.select
    if view.select != FROM_FILE:
        asked = view.select
        settings = [column if column.searched else replace(column, select=None) for column in settings]
    if launch.protocol:
        rule = rule_for(launch, asked)
        return asked and rule.name, select_in_trials(results, settings, rule, by_draw=not asked)
    if asked == LEAVE_ONE_OUT:
        raise ResultsError(
            f"{LEAVE_ONE_OUT} needs extra runs, and every check scored in full. "
            f"Launch the sweep with `protocol: domainbed` and `select: {LEAVE_ONE_OUT}`."
        )
    columns = [replace(column, runs=tuple(run.at(view.at) for run in column.runs)) for column in settings]
    if not asked:
        return None, columns
    metric = NEAREST_METRIC.get(asked, asked)
    return metric, select(results, columns, metric, view.at, launch.metrics)


def _rows_by_dataset(
    columns: list[Column], joined: Join, view: View, published: PublishedValues, decisions: Decisions
) -> dict[str, list[Row]]:
    metrics = joined.launch.metrics
    asked = None if view.rows is None else named_rows(view.rows, columns, {**metrics, **decisions.metrics})
    if view.conformal and environments_of(columns, "ood_test") and not environments_of(columns, "id_valid"):
        raise ResultsError("conformal sets take their threshold from id_valid, which these runs lack")
    by_dataset = {}
    for dataset in dict.fromkeys(column.data.dataset for column in columns):
        members = [column for column in columns if column.data.dataset == dataset]
        launches = [part.launch for part in joined.parts if part.on(dataset)]
        rows = default_rows(members, launches, metrics, view.environments) if asked is None else asked
        if view.conformal:
            rows = with_conformal_rows(rows, members, decisions, view.environments)
        rows = fitted_to_data(rows, members)
        if view.environments:
            rows = with_environments(rows, members)
        by_dataset[dataset] = rows + published.extra_rows(rows, members[0].dataset)
    return by_dataset


def _require_some_logits(
    results: Results, columns: list[Column], cells: list[Cell], view: View, decisions: Decisions
) -> None:
    """Refuse an estimator, temperature or row that no run has the logits for. Otherwise a note names the gaps."""
    scored = {run.key for column in columns for run in column.scored}
    rescored = [
        cell
        for cell in cells
        if not cell.row.estimator
        and (cell.column.calibrator or view.estimator != DEFAULT_ESTIMATOR or cell.row.metric in decisions.metrics)
    ]
    if scored and not view.floors and scored == {key for cell in rescored for key in cell.without_logits}:
        if not any(run.has_logits for column in columns for run in column.scored):
            raise ResultsError("this needs logits, but a run keeps them only at its training-domain step and its last")
        raise ResultsError(f"this needs the runs' logits, but {results.root} keeps no predictions.npz for them")


def _choose_baseline(columns: list[Column], asked: str | None, from_file: str | None) -> str:
    names = list(dict.fromkeys(name for column in columns for name in (column.method, column.title)))
    if asked is not None and asked not in names:
        raise not_found("column to use as the baseline,", asked, names)
    return asked or (from_file if from_file and from_file in names else names[0])


def shown_keys(results: Results, launch: Launch) -> set[str]:
    # Until every run has finished, any setting may yet be selected.
    if not all(results.record(run.key) for run in launch.runs if not run.searching):
        return launch.keys
    try:
        return {run.key for column in summarize(results, launch, View()).columns for run in column.runs}
    except ResultsError:
        # Without a table, no run is known to be passed over.
        return launch.keys
