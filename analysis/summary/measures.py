"""What a reader must know of the rows: what the less common metrics are, and why a value is missing or unsure."""

from collections.abc import Iterator, Sequence

from ...trainables.metrics import SPLITS, Scores
from ...trainables.metrics.definitions import Parts, has_groups
from ...trainables.store.launches import Launch
from ..stats.calibration import DEFAULT_ESTIMATOR
from .cells import Cell
from .columns import Column, distinct_columns, grouped, unique
from .notes import DETAIL, KEY, METHOD, WARNING, Note, note, span
from .rows import Reduction, Row
from .scoring import Scorer

FEW_EXAMPLES = 30
"""Below this, one example moves a group's accuracy by more than three points."""


def measure_notes(cells: Sequence[Cell], launch: Launch, scorer: Scorer) -> Iterator[Note]:
    yield from _definitions(unique(cell.row for cell in cells), launch, scorer)
    single = [cell for cell in cells if not (cell.column.is_average or cell.is_infinite)]
    yield from _without_values(single, launch, scorer)
    grouping = [cell for cell in single if cell.row.parts != Parts.ENVIRONMENTS]
    for data, own in grouped((cell.column.data_title, cell) for cell in grouping).items():
        columns = distinct_columns(cell.column for cell in own)
        if absent := unique(_absent_groups(own)):
            yield note("absent_groups", WARNING, columns, data=data, groups=absent)
        if sizes := grouped(_small_groups(own, scorer)):
            groups = [(*place, span(counts)) for place, counts in sizes.items()]
            yield note("small_groups", WARNING, columns, data=data, groups=groups)


def _definitions(rows: list[Row], launch: Launch, scorer: Scorer) -> Iterator[Note]:
    yield note("mean_of_environments", DETAIL)
    if any(row.metric == "ece" for row in rows):
        level = METHOD if scorer.estimator == DEFAULT_ESTIMATOR else KEY
        yield note("ece_estimator", level, estimator=scorer.estimator.describe())
    if any(row.parts != Parts.ENVIRONMENTS for row in rows):
        yield note("groups", DETAIL)
    if titles := unique(row.definition.title for row in rows if row.parts == Parts.ATTRIBUTES):
        yield note("attributes_for_groups", DETAIL, metrics=titles)
    if any(row.reduction == Reduction.WEIGHTED for row in rows):
        yield note("weighted_groups", DETAIL)
    if metrics := unique(row.definition for row in rows if row.definition.over_classes):
        against_rest = any(metric.only_ranks for metric in metrics)
        yield note("mean_of_classes", DETAIL, metrics=[metric.title for metric in metrics], against_rest=against_rest)
    for name, own in launch.own_metrics.items():
        if any(row.metric == name for row in rows):
            yield note("own_metric", DETAIL, metric=own.title, use=own.use, better=own.better)


def _without_values(cells: list[Cell], launch: Launch, scorer: Scorer) -> Iterator[Note]:
    unstored: list[Cell] = []
    uncomputed: list[tuple[str, tuple[Column, str]]] = []
    undefined: list[tuple[tuple[str, str], tuple[Column, tuple[str, str, str]]]] = []
    for cell in cells:
        row, column = cell.row, cell.column
        if row.own and row.metric not in launch.own_metrics:
            continue
        if row.own and column.is_added and not column.is_scaled_copy:
            unstored.append(cell)
            continue
        valued = {value.key for value in cell.values + cell.short} | cell.without_logits
        for run in (run for run in column.scored if run.key not in valued):
            if row.own and not scorer.has_computed(run, row.own.key, bool(column.calibrator)):
                uncomputed.append((row.own.title, (column, run.key)))
            else:
                reasons = _reasons(row, scorer.scores(run, [row.metric], column.calibrator).scores)
                undefined += [((column.data_title, row.definition.title), (column, reason)) for reason in reasons]
    if unstored:
        metrics = unique(cell.row.definition.title for cell in unstored)
        yield note("own_metric_unstored", DETAIL, distinct_columns(cell.column for cell in unstored), metrics=metrics)
    for metric, runs in grouped(uncomputed).items():
        columns, keys = zip(*runs, strict=True)
        yield note("own_metric_uncomputed", WARNING, distinct_columns(columns), metric=metric, runs=len(set(keys)))
    for (data, metric), found in grouped(undefined).items():
        columns, causes = zip(*found, strict=True)
        yield note("undefined", WARNING, distinct_columns(columns), data=data, metric=metric, reasons=unique(causes))


def _reasons(row: Row, scores: Scores) -> Iterator[tuple[str, str, str]]:
    """Why a run has no value in this row, with the split and the part. None if it only lacks those."""
    parts = scores.get(row.parts.entry(row.split), {})
    if row.reduction == Reduction.WEIGHTED:
        if not has_groups(scores):
            yield "no_groups", "", ""
        elif parts and not scores.get(Parts.GROUPS.entry("id_train"), {}).keys() <= parts.keys():
            yield "lacks_a_group", row.split, ""
        return
    for name, values in parts.items():
        if row.environments is None or name in row.environments:
            if row.definition.is_undefined(values):
                yield "one_class", row.split, name
            elif row.own and row.own.key not in values:
                yield "no_value", row.split, name


def _absent_groups(cells: list[Cell]) -> Iterator[tuple[str, str]]:
    """Each group, with a split that lacks it."""
    for cell in (cell for cell in cells if cell.row.environments is None):
        for run in cell.column.scored:
            groups = {split: run.scores.get(Parts.GROUPS.entry(split), {}) for split in SPLITS}
            for name in (name for each in groups.values() for name in each):
                for split in ("id_train", cell.row.split):
                    if groups[split] and name not in groups[split]:
                        yield name, split


def _small_groups(cells: list[Cell], scorer: Scorer) -> Iterator[tuple[tuple[str, str], float]]:
    """Each run's worst group and its split, with its size, if that is small."""
    for cell in (cell for cell in cells if cell.row.reduction == Reduction.WORST and not cell.column.ensemble):
        for run in cell.column.scored:
            scores = scorer.scores(run, [cell.row.metric], cell.column.calibrator).scores
            for name, values in cell.row.counted(scores).items():
                if values["n"] < FEW_EXAMPLES:
                    yield (name, cell.row.split), values["n"]
