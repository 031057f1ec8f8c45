"""The notes under a table: reasons to doubt its cells, and then how they were made."""

from collections import defaultdict

from ...trainables.metrics.definitions import Parts
from ...trainables.store.records import State
from ..summary.columns import Column, without_added
from ..summary.comparisons import with_baselines
from ..summary.examples import comparable_values, lacks_ids_to_compare
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import RunState, ScoredRun
from ..summary.summarize import Summary
from .averaging import averaging_notes
from .captions import caption_sentences
from .changed_files import changed_file_notes
from .class_notes import class_notes
from .entries import CHANGED_CODE_MARK
from .import_sentences import import_notes
from .join_sentences import for_each_sweep, join_notes
from .method_notes import method_notes
from .metric_sentences import metric_notes
from .network_notes import network_notes
from .phrases import MAX_LISTED, counted, listed, value_range
from .posthoc_sentences import posthoc_notes
from .protocol_sentences import protocol_notes


def notes(summary: Summary) -> list[str]:
    return [*warnings(summary), *details(summary)]


def details(summary: Summary) -> list[str]:
    """How the numbers were made, as far as the caption does not say."""
    said = caption_sentences(summary)
    return [note for note in method_notes(summary) if note not in said]


def warnings(summary: Summary) -> list[str]:
    """The runs that the cells lack, and other reasons to doubt them."""
    return [
        *changed_file_notes(summary.results, summary.launch),
        *_changed_code(summary),
        *_mixed_origins(summary),
        *network_notes(summary),
        *join_notes(summary),
        *import_notes(summary),
        *for_each_sweep(summary, protocol_notes),
        *_lost_runs(summary),
        *_warmups(summary),
        *averaging_notes(summary),
        *for_each_sweep(summary, _searches),
        *_other_examples(summary),
        *posthoc_notes(summary),
        *metric_notes(summary),
        *class_notes(summary),
        *_copies(summary),
    ]


def _changed_code(summary: Summary) -> list[str]:
    stale = [column for column in summary.all_settings if column.changed_code]
    if not stale:
        return []
    modules = sorted({module for column in stale for module in column.changed_code})
    runs = [f"{column.name}, {_seeds([run for run in column.runs if run.changed_code])}" for column in stale]
    return [
        f"{CHANGED_CODE_MARK} Not known to be this launch's code: these runs record another version of "
        f"{listed(modules)}, or none: {listed(runs, '; ')}. "
        "Launch with --changed-code retrain, or keep if no number would differ."
    ]


def _mixed_origins(summary: Summary) -> list[str]:
    """Seeds that were trained under other conditions differ in more than the seed."""
    by_mixture: dict[str, list[str]] = defaultdict(list)
    for column in without_added(summary.columns):
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for run in column.scored:
            for what, value in run.trained_with.items():
                found[what][value] = None
        if mixed := [f"{what} ({' and '.join(sorted(values))})" for what, values in found.items() if len(values) > 1]:
            by_mixture[", ".join(mixed)].append(column.name)
    return [f"The seeds of {listed(names, '; ')} differ in {mixed}." for mixed, names in by_mixture.items()]


def _lost_runs(summary: Summary) -> list[str]:
    """Every run that is not in its cell, and every setting that lost a run before selection."""
    lacking, by_loss = summary.without_logits, defaultdict(list)
    for column in summary.columns:
        if lost := _lost_seeds(column, lacking):
            by_loss[lost].append(column.name)
    # A large sweep that is under way lacks the same seeds in hundreds of columns.
    found = [
        f"{name}: {lost}."
        for lost, names in by_loss.items()
        for name in ([listed(names, "; ")] if len(names) > MAX_LISTED else names)
    ]
    shown = {column.key for column in without_added(summary.columns)}
    unselected = [
        f"{column.name}, {lost}"
        for sweep in summary.by_sweep
        if not sweep.launch.protocol
        for column in sweep.all_settings
        if column.key not in shown and (lost := _lost_seeds(column, set()))
    ]
    if unselected:
        found.append(f"Among the settings not selected: {listed(unselected, '; ')}.")
    if any(run.state != RunState.OK for column in summary.columns for run in column.runs):
        found.append("A cell marked [k/n] averages only the k of its n seeds that ended as planned.")
    return found


def _lost_seeds(column: Column, without_logits: set[str]) -> str:
    by_state: dict[str, list[ScoredRun]] = defaultdict(list)
    for run in column.runs:
        if run.state != RunState.OK:
            by_state[run.state.value].append(run)
        elif run.key in without_logits:
            by_state["without saved logits, so left out of what needs them"].append(run)
    return "; ".join(f"{_seeds(runs)} {state}{_at_step(runs, state)}" for state, runs in by_state.items())


def _seeds(runs: list[ScoredRun]) -> str:
    return f"seed{'s' * (len(runs) > 1)} {listed(str(run.seed) for run in runs)}"


def _at_step(runs: list[ScoredRun], state: str) -> str:
    steps = [run.step for run in runs if run.step is not None]
    return f" at step {value_range(steps)}" if steps and state in (RunState.SHORT, RunState.DIVERGED) else ""


def _warmups(summary: Summary) -> list[str]:
    runs = [
        f"{column.name}, {_seeds(column.in_warmup)}" for column in without_added(summary.columns) if column.in_warmup
    ]
    if not runs:
        return []
    return [
        "[warm-up]: these runs are scored within their warm-up, so they show it and not the method: "
        f"{listed(runs, '; ')}. Lower warmup_steps, or train for longer."
    ]


def _searches(summary: Summary) -> list[str]:
    shown = {(column.dataset, column.algorithm, column.held_out) for column in summary.columns}
    trials = defaultdict(list)
    for run in summary.launch.runs:
        if run.searching:
            trials[run.dataset, run.algorithm, run.held_out].append(run.key)
    found = []
    for search, keys in trials.items():
        name = " ".join(filter(None, search))
        if search not in shown:
            found.append(f"{name}: its search has no winner yet.")
        elif failed := sum(summary.results.state(key) == State.FAILED for key in keys):
            found.append(f"{name}: {counted(failed, 'trial')} of its search failed, and the best of the rest won.")
    return found


def _other_examples(summary: Summary) -> list[str]:
    splits: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for cell, base in with_baselines(summary.cells, summary.baseline):
        if cell.values and base.values and not (all(comparable_values(cell, base)) or lacks_ids_to_compare(cell, base)):
            is_imported = cell.column.is_imported or base.column.is_imported
            groups = "the groups of " * (is_imported and cell.row.parts != Parts.ENVIRONMENTS)
            splits[cell.column.name, base.column.title][groups + SPLIT_TITLES[cell.row.split]] = None
    pairs = [f"{name} and {base} in {', '.join(titles)}" for (name, base), titles in splits.items()]
    return [f"Scored on different examples, so not comparable: {listed(pairs, '; ')}."] if pairs else []


def _copies(summary: Summary) -> list[str]:
    found: dict[str, None] = {}
    for column in summary.columns:
        if copies := next((run.copies for run in column.runs if run.copies), None):
            treatments = ("were left out of training", "were kept on their original's side of the validation split")
            if not copies.separated:
                treatments = ("trained all the same (find_copies: false)", "were split freely (find_copies: false)")
            held_out = "test"
            if any("ood_valid" in run.scores or "id_valid" in run.official_splits for run in column.runs):
                held_out = "validation or test"
                if copies.separated:
                    treatments = ("were left out of the earlier split", "were kept in the split of their original")
            counts = [(copies.tested, f"{held_out} examples"), (copies.repeated, "other training examples")]
            parts = [
                f"{n:,} copies of {what} {treatment}" if n > 1 else _in_singular(what, treatment)
                for (n, what), treatment in zip(counts, treatments, strict=True)
                if n
            ]
            if units := copies.of_units:
                verb = "was" if units == 1 else "were"
                parts.append(f"{counted(units, 'example')} {verb} left out for sharing a unit with {held_out} examples")
            if parts:
                found[f"{column.data_title}: {', and '.join(parts)}."] = None
    return list(found)


def _in_singular(what: str, treatment: str) -> str:
    example = "another training example" if what.startswith("other") else f"a {what.removesuffix('s')}"
    return f"1 copy of {example} {treatment.replace('were', 'was').replace('their', 'its')}"
