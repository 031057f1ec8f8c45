"""What a table says of its metrics: how the less common ones are defined, and why a value is missing or unsure."""

from collections import defaultdict
from collections.abc import Iterator

from ...trainables.metrics import METRICS, SPLITS, Scores
from ...trainables.metrics.definitions import Parts, has_groups
from ..summary.cells import Cell
from ..summary.rows import SPLIT_TITLES, Reduction, Row
from ..summary.summarize import Summary
from .phrases import counted, listed, value_range

FEW_EXAMPLES = 30
"""Below this, one example moves a group's accuracy by more than three points."""
MEANS_OVER_CLASSES = ("auroc", "balanced_acc", "f1")


def metric_sentences(summary: Summary) -> list[str]:
    rows, sentences = list(dict.fromkeys(cell.row for cell in summary.cells)), []
    if any(row.parts != Parts.ENVIRONMENTS for row in rows):
        sentences.append(
            "A group is one class with one attribute, pooled over the split's environments. "
            "The worst is found within each seed."
        )
    if titles := dict.fromkeys(row.definition.title for row in rows if row.parts == Parts.ATTRIBUTES):
        sentences.append(f"A group has only one class, so whole attributes stand in for groups in {listed(titles)}.")
    if any(row.reduction == Reduction.WEIGHTED for row in rows):
        sentences.append("'Weighted as in training' is the mean over groups, weighted by their sizes in ID-Train.")
    if titles := dict.fromkeys(METRICS[row.metric].title for row in rows if row.metric in MEANS_OVER_CLASSES):
        against_rest = ", each against the rest" * (METRICS["auroc"].title in titles)
        sentences.append(f"{listed(titles)}: the mean over the classes that an environment has{against_rest}.")
    for name, own in summary.launch.own_metrics.items():
        if any(row.metric == name for row in rows):
            sentences.append(f"{own.title} is the sweep's own {own.use}, where {own.better} is better.")
    return sentences


def metric_notes(summary: Summary) -> list[str]:
    cells = [cell for cell in summary.cells if not (cell.column.is_average or cell.is_infinite)]
    return [*_undefined(summary, cells), *_absent_groups(cells), *_small_groups(summary, cells)]


def _undefined(summary: Summary, cells: list[Cell]) -> Iterator[str]:
    reasons: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    uncomputed: dict[str, set[str]] = defaultdict(set)
    unstored: dict[str, None] = {}
    for cell in cells:
        if cell.row.own and cell.row.metric not in summary.launch.own_metrics:
            continue
        if cell.row.own and cell.column.is_added and not cell.column.is_scaled_copy:
            unstored[cell.row.own.title] = None
            continue
        valued = {value.key for value in cell.values + cell.short} | cell.without_logits
        for run in (run for run in cell.column.scored if run.key not in valued):
            row, calibrator = cell.row, cell.column.calibrator
            if row.own and not summary.scorer.has_computed(run, row.own.key, bool(calibrator)):
                uncomputed[row.own.title].add(run.key)
                continue
            scores = summary.scorer.scores(run, [row.metric], calibrator).scores
            for reason in _reasons(row, scores):
                reasons[cell.column.data_title, row.definition.title][reason] = None
    if unstored:
        yield f"{listed(unstored)}: an own metric is stored only for single runs, plain or with a temperature."
    for title, keys in uncomputed.items():
        yield (
            f"{title} has not been computed for {counted(len(keys), 'run')}. "
            "`shiftsweep run` computes it for each finished run that has its logits."
        )
    for (data, title), found in reasons.items():
        yield f"{data}: {title} is undefined, and so is any mean or worst over it, where {listed(found, '; ')}."


def _reasons(row: Row, scores: Scores) -> Iterator[str]:
    """Why a run has no value in this row. There is none if it only lacks the split or the environment."""
    split, parts = SPLIT_TITLES[row.split], scores.get(row.parts.entry(row.split), {})
    if row.reduction == Reduction.WEIGHTED:
        if not has_groups(scores):
            yield "it is weighted by groups, which this data lacks"
        elif parts and not scores.get(Parts.GROUPS.entry("id_train"), {}).keys() <= parts.keys():
            yield f"it is weighted by a training group that {split} lacks"
        return
    for name, values in parts.items():
        if row.environments is None or name in row.environments:
            if row.definition.is_undefined(values):
                yield f"{split} {name} has only one class"
            elif row.own and row.own.key not in values:
                yield f"its function gave no value for {split} {name}"


def _absent_groups(cells: list[Cell]) -> Iterator[str]:
    absent: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in (cell for cell in cells if cell.row.parts != Parts.ENVIRONMENTS and cell.row.environments is None):
        for run in cell.column.scored:
            groups = {split: run.scores.get(Parts.GROUPS.entry(split), {}) for split in SPLITS}
            for name in (name for each in groups.values() for name in each):
                for split in ("id_train", cell.row.split):
                    if groups[split] and name not in groups[split]:
                        absent[cell.column.data_title][f"{name} in {SPLIT_TITLES[split]}"] = None
    for data, found in absent.items():
        yield f"{data}: a split's worst group is of those that it has, and there is no {listed(found, '; no ')}."


def _small_groups(summary: Summary, cells: list[Cell]) -> Iterator[str]:
    sizes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        row, column = cell.row, cell.column
        if row.reduction == Reduction.WORST and row.parts != Parts.ENVIRONMENTS and not column.ensemble:
            for run in column.scored:
                scores = summary.scorer.scores(run, [row.metric], column.calibrator).scores
                for name, values in row.counted(scores).items():
                    if values["n"] < FEW_EXAMPLES:
                        sizes[column.data_title][f"{name} in {SPLIT_TITLES[row.split]}"].append(values["n"])
    for data, found in sizes.items():
        groups = listed((f"{name} (n={value_range(counts)})" for name, counts in found.items()), "; ")
        yield f"{data}: the worst group has few examples, so its value is noisy, and probably too poor: {groups}."
