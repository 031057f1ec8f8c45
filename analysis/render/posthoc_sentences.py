"""What a table says of its calibrators, ensembles, conformal sets and abstention."""

from collections import defaultdict
from collections.abc import Iterator

from ...trainables.metrics.calibrators import FOLDS, TEMPERATURE
from ..stats.decisions import examples_needed
from ..stats.ensembles import MIN_JACKKNIFE
from ..summary.columns import Column, without_added
from ..summary.comparisons import untested_ensembles
from ..summary.decisions import AURC, CONFORMAL, RISK
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import class_counts
from ..summary.summarize import Summary
from .choices import chose_on
from .phrases import listed, short_names, value_range

CALIBRATOR_TEXTS = {
    "vector": "'vector' is a scale and a bias for each class",
    "isotonic": "'isotonic' is a rising curve for each class, best for the mean environment",
    "robust-isotonic": "'robust-isotonic' is a rising curve for each class, best for the worst environment",
}


def posthoc_in_brief(summary: Summary) -> list[str]:
    """For the caption."""
    sentences = []
    if _flexible(summary):
        sentences.append("Calibrators are fitted on ID-Valid alone.")
    if sizes := [len(ensemble.members) for ensemble in summary.ensembles.values()]:
        sentence = f"An ensemble is one model, the mean of {value_range(sizes)} seeds' probabilities"
        if max(sizes) >= MIN_JACKKNIFE:
            sentence += "; its ± is the jackknife's standard error over those members"
        sentences.append(f"{sentence}.")
    if (level := summary.view.conformal) and _with_sets(summary):
        sentence = f"Conformal sets promise {100 * level:.10g}% coverage only on data like ID-Valid's"
        if any(_reuses_validation(column, each) for each in summary.by_sweep for column in _with_sets(each)):
            sentence += ", and only roughly if that also chose the step or the setting"
        sentences.append(f"{sentence}.")
    return sentences


def posthoc_sentences(summary: Summary) -> list[str]:
    return [*_calibrators(summary), *_ensembles(summary), *_decisions(summary)]


def posthoc_notes(summary: Summary) -> list[str]:
    return [*_left_out(summary), *_absent_classes(summary), *_ensemble_doubts(summary), *_set_doubts(summary)]


def _left_out(summary: Summary) -> Iterator[str]:
    by_obstacle: dict[str, list[Column]] = defaultdict(list)
    for column, obstacle in summary.left_out:
        by_obstacle[obstacle].append(column)
    for obstacle, columns in by_obstacle.items():
        yield f"A column is left out where {obstacle}: {listed((column.name for column in columns), '; ')}."


def _flexible(summary: Summary) -> list[Column]:
    return [column for column in summary.columns if column.calibrator not in (None, TEMPERATURE)]


def _calibrators(summary: Summary) -> Iterator[str]:
    if names := dict.fromkeys(str(column.calibrator) for column in _flexible(summary)):
        yield (
            f"Each run has its own calibrator, which may change the predicted class: "
            f"{'; '.join(CALIBRATOR_TEXTS[name] for name in names)}. "
            f"ID-Valid is then scored by {FOLDS}-fold cross-validation."
        )


def _absent_classes(summary: Summary) -> Iterator[str]:
    absent: dict[str, dict[str, None]] = defaultdict(dict)
    for column in _flexible(summary):
        for run in column.usable:
            if counts := class_counts(summary.results, run):
                by_class = zip(run.classes, *counts["id_valid"].values(), strict=True)
                absent[column.data_title] |= {repr(name): None for name, *sizes in by_class if not any(sizes)}
    for data, names in absent.items():
        if names:
            yield f"{data}: some run's ID-Valid has no {listed(names)}, so its calibrator is unreliable there."


def _ensembles(summary: Summary) -> Iterator[str]:
    columns = [column for column in summary.columns if column.ensemble]
    shown = {(cell.column.key, cell.row.split) for cell in summary.cells}
    if any((column.key, "id_train") in shown for column in columns):
        yield "An ensemble has no ID-Train, since it is never scored on what a member trained on."
    gaps: dict[tuple[str, str], list[Column]] = defaultdict(list)
    for column in columns:
        for split, obstacle in summary.ensembles[column.key].examples.obstacles.items():
            if (column.key, split) in shown:
                gaps[split, obstacle].append(column)
    for (split, obstacle), lacking in gaps.items():
        which = "" if len(lacking) == len(columns) else f" ({short_names(lacking, columns)})"
        yield f"An ensemble has no {SPLIT_TITLES[split]} where {obstacle}{which}."
    if any(column.calibrator for column in columns):
        yield "An ensemble's members are calibrated before they are averaged."
    if any(pair.adjusted_p is not None and pair.has_ensemble for pair in summary.comparisons):
        yield "A difference that involves an ensemble is tested by the jackknife, which leaves out one seed at a time."


def _ensemble_doubts(summary: Summary) -> Iterator[str]:
    untested = [
        f"{ours.name} against {base.title}" for ours, base in untested_ensembles(summary.cells, summary.baseline)
    ]
    if untested:
        yield (
            f"Not tested, since an ensemble needs {MIN_JACKKNIFE} members, and the other column each of their seeds: "
            f"{listed(untested, '; ')}."
        )


def _with_sets(summary: Summary) -> list[Column]:
    having = {cell.column.key for cell in summary.cells if cell.row.metric in CONFORMAL and cell.values}
    return [column for column in summary.columns if column.key in having]


def _reuses_validation(column: Column, summary: Summary) -> bool:
    """Nothing is known of what chose an imported model."""
    uses_swad = column.spec and column.spec.uses_swad
    return bool(column.is_imported or uses_swad) or chose_on("id_valid", column, summary)


def _decisions(summary: Summary) -> Iterator[str]:
    if summary.view.conformal and _with_sets(summary):
        yield (
            "A conformal set holds each class whose probability reaches a threshold, and may be empty. Each model's "
            "threshold comes from its pooled ID-Valid. There an example, or a unit, is judged by the threshold of "
            "the others, so the pooled coverage is about the level by construction."
        )
        if any(ensemble.is_cross_conformal for ensemble in summary.ensembles.values()):
            yield (
                "Where an ensemble's members share no ID-Valid, its sets are cross-conformal: they take the mean of "
                "the members' p-values. Those are proved only to miss at most twice as often as was promised."
            )
    names = summary.scorer.decisions.abstention
    if any(name.startswith(RISK) for name in names):
        yield "Risk is the error rate when only that share of each environment, the most confident, is answered."
    if AURC in names:
        yield "AURC is the error rate among the most confident examples, averaged over all shares that are answered."


def _set_doubts(summary: Summary) -> Iterator[str]:
    if not (level := summary.view.conformal):
        return
    having, by_need = {column.key for column in _with_sets(summary)}, defaultdict(list)
    for column in without_added(summary.columns):
        if any("id_valid" not in run.scores for run in column.scored):
            by_need["ID-Valid"].append(column)
        elif column.usable and column.key not in having:
            by_need["saved logits"].append(column)
    for need, lacking in by_need.items():
        yield f"No conformal sets, for lack of {need}: {short_names(lacking, without_added(summary.columns))}."
    few = [
        column
        for column in _with_sets(summary)
        if any(
            0 < sum(values["n"] for values in run.scores.get("id_valid", {}).values()) <= examples_needed(level)
            for run in column.usable
        )
    ]
    if few:
        yield (
            f"This level needs more than {examples_needed(level):,} examples in ID-Valid, so sets may hold every "
            f"class: {short_names(few, summary.columns)}."
        )
