"""What a table says about a protocol: its rule, what each trial chose, the departures, and what the choice lacked."""

from collections import Counter, defaultdict
from collections.abc import Callable

from ...trainables.metrics import parse_metric
from ...trainables.store.launches import DRAW
from ...trainables.store.records import StoredSpec
from ..summary.columns import Column, TrialChoice, soup_of, without_added, without_soups
from ..summary.rows import Reduction
from ..summary.runs import RunState, ScoredRun
from ..summary.selection import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN, has_own_step
from ..summary.summarize import Summary
from .choices import DATA_READ, by_metric, step_rule
from .phrases import counted, for_each_column, listed, value_range

RULE_TEXTS = {
    TRAINING_DOMAIN: "training-domain validation: the draw and step with the best mean accuracy on the training "
    "environments' validation parts",
    LEAVE_ONE_OUT: "leave-one-domain-out: the draw and step with the best mean accuracy on the training environments, "
    "each scored in a further run that holds it out too",
    ORACLE: "the oracle: the draw whose last step is most accurate on the rest of the test environment. "
    "This reads the test environment",
}
ENDED = {RunState.OK, RunState.SHORT, RunState.DIVERGED}
OWN_RUNS_DIFFER = (
    "a trial's runs share their initial weights and random streams, where each of DomainBed's has its own seed"
)
PUBLISHED_RUNS_DIFFER = {
    "RotatedMNIST": "its digits were rotated bicubically, and ours bilinearly",
    "TerraIncognita": "its TerraIncognita had 24,788 images, and today's download has 24,330",
    "MTL": "its MTL read noise in place of the mean features",
    "ARM": "its ARM never trained the context network",
    "Mixup": "its Mixup drew every alpha as 0.1",
    "DANN": "its DANN had a fault in the gradient penalty, and drew the two learning rates apart",
    "CDANN": "its CDANN had a fault in the gradient penalty, and drew the two learning rates apart",
}
"""By DomainBed's name for a dataset or an algorithm."""


def protocol_in_brief(summary: Summary) -> list[str]:
    """For the caption."""
    protocol, columns = summary.launch.protocol, without_added(summary.columns)
    assert protocol
    origin = "Imported from DomainBed" if summary.launch.is_imported else "DomainBed's protocol"
    return [
        f"{origin}{', with departures (see the notes)' * bool(protocol.departures)}.",
        *_selection(summary, columns),
        *_own_steps(columns),
        *(["Provisional, since some runs are unfinished."] if _states_read(summary).keys() - ENDED else []),
    ]


def protocol_sentences(summary: Summary) -> list[str]:
    """In place of the account of steps and settings that other sweeps get."""
    protocol, columns = summary.launch.protocol, without_added(summary.columns)
    assert protocol
    return [
        *_origin(summary),
        *for_each_column("Chosen draw@step", [(column, _choices(column)) for column in columns if column.choices]),
        *([f"Departures from the protocol: {'; '.join(protocol.departures)}."] if protocol.departures else []),
        *_crops(columns),
        *_soup_ranges(columns),
    ]


def _crops(columns: list[Column]) -> list[str]:
    def crops_resized_files(spec: StoredSpec) -> bool:
        augment = spec.settings.get("augment")
        crops = augment["crop"] < 1 if isinstance(augment, dict) else bool(augment)
        return crops and "image_size" in spec.dataset.options

    if not (names := dict.fromkeys(each.dataset for each in columns if each.spec and crops_resized_files(each.spec))):
        return []
    return [
        f"For {listed(names)}, augmentation crops from the resized square. DomainBed crops from the original image."
    ]


def _soup_ranges(columns: list[Column]) -> list[str]:
    if not any(map(soup_of, columns)):
        return []
    return [
        "A soup draws on this sweep's ranges. DiWA's authors narrow DomainBed's, to an lr of 1e-5, 3e-5 or 5e-5, "
        "and start their best soups from a linear probe."
    ]


def _origin(summary: Summary) -> list[str]:
    if summary.launch.is_imported:
        return [
            "Imported from DomainBed, which records only accuracy: there are no logits, ECE or example counts. "
            "A seed is its trial_seed, which fixes the in/out split and not the initial weights. "
            "Steps count from 0. OOD-Test is the test environment's `in` part."
        ]
    return ["Under DomainBed's protocol, each seed is a trial with its own draws."]


def _selection(summary: Summary, columns: list[Column]) -> list[str]:
    if not (name := summary.selected_on):
        return ["Each draw is shown at its best step by id_valid/acc. Past draw 0, its values differ between trials."]
    sentences = []
    for rule, scope in by_metric([(column, column.select or name) for column in without_soups(columns)]):
        text = RULE_TEXTS.get(rule) or f"{rule}, {DATA_READ[parse_metric(rule).split]}: the best draw and step"
        counts = [choice.among for column in columns for choice in column.choices if choice.rule == rule]
        among = f", among {value_range(counts)} draw{'s' * (max(counts) > 1)}," if counts else ""
        sentences.append(f"Each trial{scope} selects{among} by {text}.")
    return sentences


def _own_steps(columns: list[Column]) -> list[str]:
    by_rule = defaultdict(list)
    for column in columns:
        if column.spec and any(map(has_own_step, column.runs)):
            by_rule[step_rule(column.spec, None)].append(column.name)
    return [f"Only the draw is selected for {listed(names)}, whose runs {rule}." for rule, names in by_rule.items()]


def _choices(column: Column) -> str:
    steps = {run.seed: run.step for run in column.runs}
    return listed(f"{choice.setting[DRAW]}@{steps[choice.seed]}" for choice in column.choices)


def published_protocol_sentences(summary: Summary) -> list[str]:
    protocol = summary.launch.protocol
    assert protocol
    sentences = []
    if not protocol.imported:
        columns = [cell.column for cell in summary.cells if cell.published]
        names = {protocol.benchmarks[column.dataset].name for column in columns}
        names |= {protocol.algorithms[column.algorithm] for column in columns}
        differences = [OWN_RUNS_DIFFER, *(text for name, text in PUBLISHED_RUNS_DIFFER.items() if name in names)]
        sentences.append(f"Besides any departures from the published sweep, {'; '.join(differences)}.")
    return sentences


def protocol_notes(summary: Summary) -> list[str]:
    if not (protocol := summary.launch.protocol):
        return []
    columns = without_added(summary.columns)
    return [
        *protocol.notes,
        *_lost_runs(summary),
        *_trials_where(
            "These trials chose among fewer draws than they have", columns, lambda choice, _: choice.among < choice.of
        ),
        *_trials_where(
            "These trials chose a run that diverged, at a step that it had scored",
            columns,
            lambda choice, _: choice.diverged,
        ),
        *([] if protocol.imported else _without_logits(summary, columns)),
    ]


def _states_read(summary: Summary) -> Counter[RunState]:
    """Of the runs that the rule reads."""
    read = [column for column in summary.all_settings if not column.left_out or summary.selected_on == LEAVE_ONE_OUT]
    return Counter(run.state for column in read for run in column.runs)


def _lost_runs(summary: Summary) -> list[str]:
    states = _states_read(summary)
    del states[RunState.OK]
    found, diverged = [], states.pop(RunState.DIVERGED, 0)
    if short := states.pop(RunState.SHORT, 0):
        found.append(
            f"Left out of the selection for missing their threshold or SWAD's window: {counted(short, 'run')}."
        )
    if states:
        lost = ", ".join(f"{count:,} {state}" for state, count in states.items())
        theirs = " DomainBed's own script would count the steps that they logged." * summary.launch.is_imported
        found.append(
            f"Provisional: unfinished runs are left out of the selection ({lost}); "
            f"`shiftsweep status` lists them.{theirs}"
        )
    if diverged:
        counts = "Every step that they logged counts, as in DomainBed"
        if not summary.launch.is_imported:
            counts = "They have no last step for the oracle; for the other rules, their earlier checks count"
        found.append(f"Runs that diverged: {diverged:,}. {counts}.")
    return found


def _without_logits(summary: Summary, columns: list[Column]) -> list[str]:
    rows = {cell.row for cell in summary.cells}
    if not (
        summary.without_logits or any(row.split == "id_train" or row.reduction == Reduction.WEIGHTED for row in rows)
    ):
        return []
    lead = (
        "A run keeps its logits, and scores all of ID-Train, only at its training-domain step and its last. "
        "These trials chose another step, so they are left out of what needs either"
    )
    return _trials_where(lead, columns, lambda _, run: not run.has_logits)


def _trials_where(lead: str, columns: list[Column], applies: Callable[[TrialChoice, ScoredRun], bool]) -> list[str]:
    texts = []
    for column in columns:
        runs = {run.seed: run for run in column.runs}
        if seeds := [str(choice.seed) for choice in column.choices if applies(choice, runs[choice.seed])]:
            texts.append((column, f"seed{'s' * (len(seeds) > 1)} {listed(seeds)}"))
    return for_each_column(lead, texts)
