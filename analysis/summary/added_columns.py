"""The columns that `--temperature`, `--calibrate` and `--ensemble` make of the same runs, and why any is left out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...trainables.metrics.calibrators import CALIBRATORS, TEMPERATURE
from ...trainables.metrics.temperature import BOUNDS
from ...trainables.store.files import ResultsError
from . import kept_scores
from .columns import ENSEMBLE, Column, ColumnKey, grouped, unique
from .ensembles import Ensemble, shared_examples
from .launches import not_found
from .notes import DETAIL, METHOD, WARNING, Note, naming, note, per_column, span
from .run_data import DataAtHand
from .runs import has_logits
from .scoring import Scorer
from .selection import ORACLE
from .splits import class_counts

NO_VALIDATION = "there is no ID-Valid to fit it on"
NO_LOGITS = "its runs have no saved logits"


@dataclass(frozen=True)
class Additions:
    calibrated: dict[str, Sequence[str]]
    """For each calibrator, the algorithms that get it. An empty list means all of them."""
    ensemble: bool
    scaled_datasets: Collection[str] | None = None
    """As in `View`."""

    def calibrates(self, column: Column, name: str) -> bool:
        datasets = self.scaled_datasets if name == TEMPERATURE else None
        is_chosen = not self.calibrated[name] or column.algorithm in self.calibrated[name]
        return is_chosen and (datasets is None or column.data.dataset in datasets)


@dataclass(frozen=True)
class AllColumns:
    columns: list[Column] = field(default_factory=list)
    """Each that was added follows its source."""
    ensembles: dict[ColumnKey, Ensemble] = field(default_factory=dict)
    left_out: list[tuple[Column, str]] = field(default_factory=list)
    """Each with a clause that says why."""

    def notes(self) -> Iterator[Note]:
        for obstacle, columns in grouped((obstacle, column) for column, obstacle in self.left_out).items():
            yield from naming("left_out", WARNING, columns, obstacle=obstacle)


def with_baseline(additions: Additions, columns: Sequence[Column], baseline: str | None) -> Additions:
    """Naming `ERM + isotonic` as the baseline is enough to add it."""
    if not baseline or any(baseline in (column.method, column.title) for column in columns):
        return additions
    source, _, name = baseline.rpartition(" + ")
    if name == ENSEMBLE:
        return with_baseline(replace(additions, ensemble=True), columns, source)
    if name not in CALIBRATORS or (name in additions.calibrated and not additions.calibrated[name]):
        return additions
    return replace(additions, calibrated=additions.calibrated | {name: [*additions.calibrated.get(name, ()), source]})


def add_columns(columns: Sequence[Column], additions: Additions, scorer: Scorer, data: DataAtHand) -> AllColumns:
    algorithms = list(dict.fromkeys(column.algorithm for column in columns))
    _check_names(algorithms, additions)
    found = AllColumns()
    for column in columns:
        own = [column]
        for each in (replace(column, calibrator=n) for n in additions.calibrated if additions.calibrates(column, n)):
            if obstacle := _calibration_obstacle(each, scorer):
                found.left_out.append((each, obstacle))
            else:
                own.append(each)
        found.columns.extend(own)
        if additions.ensemble:
            sources = [each for each in own if additions.scaled_datasets is None or not each.is_scaled_copy]
            _add_ensembles(found, sources, scorer, data)
    added = [column for column in found.columns if column.is_added]
    if taken := [column.method for column in added if column.method in algorithms and not column.is_scaled_copy]:
        raise ResultsError(f"the sweep has an algorithm named {taken[0]!r}, so no column of that name can be added")
    _require_some(added, found.left_out)
    return found


def _check_names(known: list[str], additions: Additions) -> None:
    for name, algorithms in additions.calibrated.items():
        if name not in CALIBRATORS:
            raise not_found("calibrator", name, list(CALIBRATORS))
        for algorithm in algorithms:
            if algorithm not in known:
                raise not_found("algorithm", algorithm, known)


def _calibration_obstacle(column: Column, scorer: Scorer) -> str | None:
    if not all("id_valid" in run.scores for run in column.scored):
        return NO_VALIDATION
    # A temperature's accuracy is known without logits.
    if column.is_scaled_copy or not column.scored:
        return None
    results, name = scorer.results, column.calibrator
    has_some = any(has_logits(results, run) or kept_scores.has_any(results, run, name) for run in column.scored)
    return None if has_some else NO_LOGITS


def _add_ensembles(found: AllColumns, sources: list[Column], scorer: Scorer, data: DataAtHand) -> None:
    """The sources have the same runs."""
    saved = [run for run in sources[0].usable if has_logits(scorer.results, run)]
    # An imported seed that repeats another would make the ensemble look steadier than it is.
    members = list({run.imported.digest if run.imported else run.key: run for run in reversed(saved)}.values())[::-1]
    if sources[0].selection.rule == ORACLE and sources[0].selection.trials:
        obstacle = "the oracle chose each seed's draw on test examples that the other seeds report"
    elif len(sources[0].usable) < 2:
        obstacle = "fewer than two of its seeds ended as planned"
    elif len(saved) < 2:
        obstacle = "only one of its runs has saved logits" if saved else NO_LOGITS
    elif len(members) < 2:
        obstacle = "its seeds' predictions are identical"
    elif "ood_test" not in (examples := shared_examples(scorer.results, members, data)).positions:
        obstacle = examples.obstacles.get("ood_test", "there is no OOD-Test")
    else:
        for column in (replace(source, ensemble=True) for source in sources):
            found.columns.append(column)
            found.ensembles[column.key] = Ensemble(scorer, members, column.calibrator, examples)
        return
    found.left_out.append((replace(sources[0], ensemble=True), obstacle))


def _require_some(added: list[Column], left_out: list[tuple[Column, str]]) -> None:
    """Refuse an option that adds no column at all. Otherwise a note names the gaps."""
    for column, obstacle in left_out:
        if not any(each.ensemble if column.ensemble else each.calibrator == column.calibrator for each in added):
            raise ResultsError(f"there can be no {column.method} on {column.data_title}, where {obstacle}")


def calibrator_notes(columns: Sequence[Column], scorer: Scorer) -> Iterator[Note]:
    fitted = [
        (column, list(filter(None, map(scorer.temperature, column.usable))))
        for column in columns
        if column.is_scaled_copy
    ]
    yield from per_column(
        "temperatures", DETAIL, ((column, span(round(t, 2) for t in each)) for column, each in fitted)
    )
    if bounded := [column for column, each in fitted if any(temperature in BOUNDS for temperature in each)]:
        yield note("temperature_at_bound", WARNING, bounded)
    scaled = [column for column in columns if column.calibrator in (TEMPERATURE, "vector")]
    zeros = [column for column in scaled if any(run.imported and run.imported.impossible for run in column.runs)]
    yield from naming("scaled_zeros", WARNING, zeros, columns)
    if flexible := [column for column in columns if column.calibrator not in (None, TEMPERATURE)]:
        yield note("calibrated", METHOD, flexible)
        yield note("calibrators", DETAIL, flexible, calibrators=unique(column.calibrator for column in flexible))
    for data, own in grouped((column.data_title, column) for column in flexible).items():
        if classes := unique(name for column in own for name in _unvalidated_classes(column, scorer)):
            yield note("unvalidated_classes", WARNING, own, data=data, classes=classes)


def _unvalidated_classes(column: Column, scorer: Scorer) -> Iterator[str]:
    for run in column.usable:
        if counts := class_counts(scorer.results, run):
            by_class = zip(run.classes, *counts["id_valid"].values(), strict=True)
            yield from (name for name, *sizes in by_class if not any(sizes))
