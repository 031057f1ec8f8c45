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
from .added_columns import Additions, AllColumns, add_columns, calibrator_notes, with_baseline
from .cells import (
    DEFAULT_SPREAD,
    SPREADS,
    Cell,
    CellKey,
    average_cells,
    best_cells,
    dataset_average_cells,
    lost_seed_notes,
    make_cell,
    mark_notes,
    where_sets_exist,
)
from .columns import (
    Column,
    ColumnKey,
    SweepPart,
    distinct_columns,
    grouped,
    read_columns,
    unique,
    with_soups,
    without_added,
    without_soups,
)
from .comparisons import Comparison, Verdict, compare, comparison_notes
from .decisions import CONFORMAL, Decisions, decisions_for
from .domainbed import SOURCE, protocol_notes, published_under
from .ensembles import Ensemble, ensemble_notes
from .estimates import Estimates, estimate_columns
from .examples import ExampleIndex
from .intervals import ExampleIntervals
from .joins import Join, join, join_notes
from .launches import not_found, overrides_of, sweeps_of
from .measures import measure_notes
from .notes import KEY, Note, across_sweeps, note, span
from .published import PublishedValues, estimator_notes, other_source_notes, published_values, source_notes
from .rows import Row, default_rows, environments_of, fitted_to_data, named_rows, with_conformal_rows, with_environments
from .rule_choices import RuleChoices, choices_by_rule
from .run_data import DataAtHand
from .runs import Logits, ScoredRun, TopLabels, has_logits, top_labels_of
from .scoring import Scorer
from .selection import choice_notes, chose_on, select, selection_notes
from .settings import setting_notes
from .splits import data_notes, split_notes
from .training import changed_file_notes, is_averaged, method_notes, run_notes
from .verdicts import verdict_notes

FROM_FILE = "as in the sweep file"
MANY_METHODS = 5
"""From this many, a table has a row for each, and an average over its datasets."""


@dataclass(frozen=True)
class View:
    """What the user asked to see. `analysis.table` describes each field."""

    estimator: Estimator = DEFAULT_ESTIMATOR
    rows: Sequence[str] | None = None
    only: str | Sequence[str] = ()
    """The methods to show and to test. Empty for all."""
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
    weighted: bool = False
    intervals: bool = False
    estimates: bool = False
    rules: bool = False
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
    added: AllColumns
    """With the ensembles, and the columns that could not be made."""
    examples: ExampleIndex
    join: Join
    """The sweeps that it shows. With several, `selected_on` is None, and each has its own."""
    intervals: ExampleIntervals | None = None
    estimates: Estimates | None = None
    rules: Sequence[RuleChoices] = ()

    @cached_property
    def notes(self) -> list[Note]:
        """All that its reader must know besides the numbers, in no particular order."""
        by_sweep = {sweep.name: _sweep_notes(self, sweep, cells) for sweep, cells in self.sweeps}
        found = [*across_sweeps(by_sweep), *_table_notes(self)]
        return [*found, *choice_notes(found, without_added(self.columns)), *_differences(self, found)]

    @cached_property
    def sweeps(self) -> list[tuple[SweepPart, list[Cell]]]:
        """Each that has columns, with those in the table's order, and its cells."""
        if len(self.join.parts) == 1:
            return [(self.join.parts[0], list(self.cells))]
        found = []
        for part in self.join.parts:
            if own := {(column.data, column.algorithm) for column in part.columns}:
                columns = tuple(each for each in without_added(self.columns) if (each.data, each.algorithm) in own)
                cells = [cell for cell in self.cells if (cell.column.data, cell.column.algorithm) in own]
                found.append((replace(part, columns=columns), cells))
        return found

    @property
    def ensembles(self) -> Mapping[ColumnKey, Ensemble]:
        return self.added.ensembles

    @cached_property
    def verdicts(self) -> dict[CellKey, Verdict]:
        """Of the cells whose difference from the baseline is significant."""
        return {comparison.cell.key: verdict for comparison in self.comparisons if (verdict := comparison.verdict)}

    @cached_property
    def best(self) -> set[CellKey]:
        return best_cells(self.cells)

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
        return grouped((cell.column.key, cell) for cell in self.cells)


def summarize(results: Results, launch: Launch, view: View) -> Summary:
    """`launch` may be a `JoinedLaunch`."""
    _check_view(launch, view)
    joined = join(results, launch, [_read_sweep(results, sweep, view) for sweep in sweeps_of(launch)])
    if view.only:
        joined = joined.only([view.only] if isinstance(view.only, str) else view.only, view.baseline)
    data = DataAtHand(view.data_dir)
    launch, columns = joined.launch, joined.columns
    examples = ExampleIndex(results, columns, data)
    decisions = decisions_for(launch, view.conformal, view.rows, view.weighted)
    scorer = Scorer(results, view.estimator, view.floors, decisions)
    added = add_columns(columns, with_baseline(view.additions, columns, view.baseline), scorer, data)
    columns = added.columns

    published = published_values(launch.published if view.published and view.at is None else None, view.estimator)
    rows = _rows_by_dataset(columns, joined, view, published, scorer.decisions)
    cells = [
        make_cell(column, row, scorer, examples, published.find(column, row), added.ensembles.get(column.key))
        for column in columns
        for row in rows[column.data.dataset]
    ]
    _require_some_logits(results, columns, cells, view, scorer.decisions)
    if view.conformal:
        cells = where_sets_exist(cells)
    cells += average_cells(cells, launch, published)
    if view.average or (view.average is None and has_many_methods(without_added(columns)) and not joined.separated):
        cells += dataset_average_cells(cells, launch)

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
        added=added,
        examples=examples,
        join=joined,
        estimates=estimate_columns(columns, scorer, data) if view.estimates else None,
        rules=choices_by_rule(results, joined.parts, view.at) if view.rules else (),
    )
    if not view.intervals:
        return summary
    intervals = ExampleIntervals(results, view.estimator, data, summary.predictions)
    with_intervals, comparisons = intervals.added_to(summary.cells, summary.comparisons)
    return replace(summary, cells=with_intervals, comparisons=comparisons, intervals=intervals)


def _read_sweep(results: Results, launch: Launch, view: View) -> SweepPart:
    all_settings = read_columns(results, launch)
    if not all_settings:
        raise ResultsError(f"{launch.name} has nothing to show until a search ends. See `shiftsweep status`.")
    if view.at:
        derived = {run.key for run in launch.runs if run.derived}
        all_settings = [column for column in all_settings if derived.isdisjoint(run.key for run in column.runs)]
        if not all_settings:
            raise ResultsError("--at shows another step of training, but all these runs are derived from others.")
    selected_on, columns = None, all_settings
    # Imported predictions have neither settings nor steps to choose among.
    if not launch.imported_from:
        asked, settings = launch.select, without_soups(all_settings)
        if view.select != FROM_FILE:
            asked, settings = view.select, [each.without_own_rule() for each in settings]
        selected_on, columns = select(results, launch, settings, asked, view.at)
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
    if view.weighted and view.ensemble:
        raise ResultsError("--weighted sets are for single runs, so leave out --ensemble")
    needs_logits = view.floors or view.estimator != DEFAULT_ESTIMATOR
    needs_logits |= bool(view.additions.calibrated or view.ensemble or view.conformal)
    if launch.is_imported and (needs_logits or any(row.rpartition("/")[2] != "acc" for row in view.rows or ())):
        raise ResultsError(
            f"{launch.name} was imported from DomainBed, which records only accuracy. It has no logits, and so no "
            "ECE, temperature or other metric. To get those, train it with `protocol: domainbed`."
        )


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
        shown = [run for column in summarize(results, launch, View()).columns for run in column.runs]
    except ResultsError:
        # Without a table, no run is known to be passed over.
        return launch.keys
    # A parent stays with what is derived from it, so that another value of the setting need not train it again.
    parents = {key for run in shown if run.spec and not run.soup for key in run.spec.parents}
    return {run.key for run in shown} | parents


def _sweep_notes(summary: Summary, sweep: SweepPart, cells: list[Cell]) -> Iterator[Note]:
    """Those that may be true of one sweep in a table and not of another."""
    yield from selection_notes(summary.results, sweep, cells, summary.view.at)
    yield from method_notes(sweep)
    yield from setting_notes(sweep)
    yield from split_notes(sweep.columns)
    published, beside = sweep.launch.published, distinct_columns(cell.column for cell in cells if cell.published)
    if published and beside:
        yield from estimator_notes(published, [cell.row for cell in cells])
    if protocol := sweep.launch.protocol:
        yield from protocol_notes(protocol, sweep.columns, beside if published and published.source == SOURCE else [])


def _table_notes(summary: Summary) -> Iterator[Note]:
    results, launch, scorer, cells = summary.results, summary.launch, summary.scorer, summary.cells
    plain, sweeps = without_added(summary.columns), [sweep for sweep, _ in summary.sweeps]
    shown = {column.key for column in plain}
    settings = [column for sweep in sweeps if not sweep.launch.protocol for column in sweep.all_settings]
    yield _heading(summary)
    yield from changed_file_notes(results, launch)
    yield from join_notes(summary.join, plain)
    yield from run_notes(plain, summary.all_settings)
    yield from data_notes(results, plain)
    yield from summary.examples.notes(plain)
    yield from lost_seed_notes(
        summary.columns, (each for each in settings if each.key not in shown), summary.without_logits
    )
    yield from mark_notes(cells)
    yield from measure_notes(cells, launch, scorer)
    yield from summary.added.notes()
    yield from calibrator_notes(summary.columns, scorer)
    yield from ensemble_notes(summary.columns, summary.ensembles, {(cell.column.key, cell.row.split) for cell in cells})
    yield from _decision_notes(summary)
    yield from verdict_notes(summary.comparisons)
    yield from comparison_notes(cells, summary.baseline, summary.comparisons)
    if summary.estimates:
        yield from summary.estimates.notes(summary.columns)
    if summary.rules:
        yield note("rules", KEY)
    if summary.intervals:
        yield from summary.intervals.notes(cells)
    if launch.published and any(cell.published for cell in cells):
        yield from source_notes(launch.published, [cell.row for cell in cells])
    if launch.published and summary.view.published:
        yield from other_source_notes(launch.published, [sweep.launch for sweep in sweeps])


def _heading(summary: Summary) -> Note:
    shown, known = (
        {cell.row.metric for cell in summary.cells},
        {**summary.launch.metrics, **summary.scorer.decisions.metrics},
    )
    return note(
        "heading",
        KEY,
        sweeps=[
            (part.name, unique(column.algorithm for column in part.columns), overrides_of(part.launch))
            for part in summary.join.parts
        ],
        spread=SPREADS[summary.view.spread].title,
        seeds=span(len(column.runs) for column in without_added(summary.columns)),
        not_in_percent=[metric.title for name, metric in known.items() if name in shown and not metric.percent],
    )


def _decision_notes(summary: Summary) -> Iterator[Note]:
    def with_sets(cells: Iterable[Cell]) -> list[Column]:
        having = {cell.column.key for cell in cells if cell.row.metric in CONFORMAL and cell.values}
        return [column for column in summary.columns if column.key in having]

    # Nothing is known of what chose an imported model.
    roughly = any(
        column.is_imported
        or (column.spec and column.spec.uses_swad)
        or chose_on("id_valid", column, sweep, summary.view.at)
        for sweep, cells in summary.sweeps
        for column in with_sets(cells)
    )
    joined = any(ensemble.is_cross_conformal for ensemble in summary.ensembles.values())
    return summary.scorer.decisions.notes(summary.columns, with_sets(summary.cells), roughly, joined)


def _differences(summary: Summary, notes: list[Note]) -> Iterator[Note]:
    """What a reader would not guess from the columns' titles. Other notes have the details."""
    by_code = {each.code: each for each in notes}
    differing = by_code["other_settings"].values["differences"] if "other_settings" in by_code else ()
    kinds = unique(name for _, _, names, _ in differing for name in names)
    kinds += ["test_envs"] * ("other_test_envs" in by_code)
    if len({is_averaged(column) for column in without_added(summary.columns) if column.spec}) > 1:
        kinds.append("average")
    if kinds:
        yield note("runs_differ", KEY, settings=unique(kinds))
