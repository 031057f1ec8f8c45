"""The notes on how a table's numbers were made, in the detail that its caption has no room for."""

from collections.abc import Sequence
from typing import Any

from ...trainables.store.launches import DRAW
from ...trainables.store.records import StoredSpec
from ..summary.columns import Column, shifts_of, soup_of, without_added
from ..summary.comparisons import with_baselines
from ..summary.domainbed import SOURCE
from ..summary.summarize import Summary
from .averaging import averaging_sentences
from .choices import chosen_settings, optimism_sentences, step_sentences, temperature_sentences
from .data_sentences import split_sentences
from .interval_sentences import interval_sentences
from .join_sentences import for_each_sweep, join_sentences
from .method_sentences import method_sentences
from .metric_sentences import metric_sentences
from .phrases import listed
from .posthoc_sentences import posthoc_sentences
from .protocol_sentences import protocol_sentences, published_protocol_sentences
from .soup_sentences import soup_notes
from .verdicts import statistics_sentences

# Other sentences cover these run settings, or they change no reported score.
UNLISTED_SETTINGS = ("stop", "best", "eval_every", "eval_sample", "scored_in", "rule_code")


def method_notes(summary: Summary) -> list[str]:
    return [
        *_measures(summary),
        *metric_sentences(summary),
        *join_sentences(summary),
        *for_each_sweep(summary, _splits_and_steps),
        *method_sentences(summary),
        *averaging_sentences(summary),
        *soup_notes(summary),
        *chosen_settings(summary),
        *differing_test_environments(summary.columns),
        *other_differences(summary),
        *for_each_sweep(summary, optimism_sentences),
        *_shift_caveats(summary.columns),
        *temperature_sentences(summary),
        *posthoc_sentences(summary),
        *statistics_sentences(summary),
        *interval_sentences(summary),
        *for_each_sweep(summary, _published),
    ]


def _splits_and_steps(summary: Summary) -> list[str]:
    steps = protocol_sentences(summary) if summary.launch.protocol else step_sentences(summary)
    return [*split_sentences(summary.columns), *steps]


def _measures(summary: Summary) -> list[str]:
    sentences = ["A split is the plain mean of its environments."]
    if any(cell.column.spans_datasets for cell in summary.cells):
        sentences.append(
            "The average gives each dataset equal weight. It is taken within each seed, only for a method and a seed "
            "that have every dataset. Its tests are corrected apart from theirs, and speak for these datasets alone."
        )
    if any(cell.floor is not None for cell in summary.cells):
        sentences.append(
            "A floor is what a perfectly calibrated model with these confidences would score on this many examples."
        )
    if augmented := [
        column.name for column in without_added(summary.columns) if column.spec and column.spec.eval_augment
    ]:
        sentences.append(f"ID splits are scored on augmented images for {listed(augmented)}.")
    return sentences


def differing_test_environments(columns: Sequence[Column]) -> list[str]:
    """Under a grid over train_envs, each variant is tested on the environments that it leaves over."""
    tested = {
        column.data_title: tuple(column.spec.test_envs)
        for column in columns
        if "train_envs" in column.variant and column.spec and not column.held_out
    }
    variants = listed((f"{listed(envs)} for {data}" for data, envs in tested.items()), "; ")
    return [f"The test environments differ: {variants}."] if len(set(tested.values())) > 1 else []


def other_differences(summary: Summary) -> list[str]:
    """Run settings in which a column differs from its baseline. They may explain a gap as well as the algorithm."""
    pairs = {
        cell.column.key: (cell.column, base.column) for cell, base in with_baselines(summary.cells, summary.baseline)
    }
    found = dict.fromkeys(
        f"{column.title} from {base.title} in {', '.join(names)} ({column.data.dataset})"
        for column, base in pairs.values()
        if not column.is_added and (names := _differing_settings(column, base))
    )
    return [f"Columns also differ in their run settings: {listed(found, '; ')}."] if found else []


def _differing_settings(column: Column, base: Column) -> list[str]:
    # Under a protocol, each trial chose settings of its own, and those that the file gives are listed as departures.
    if not (column.spec and base.spec) or any(DRAW in each.setting or each.choices for each in (column, base)):
        return []
    # A soup has no settings of its own.
    if soup_of(column) or soup_of(base):
        return []
    ours, theirs = _run_settings(column.spec), _run_settings(base.spec)
    swept_in_both = column.setting.keys() & base.setting.keys()
    names = [name for name in theirs | ours if ours.get(name) != theirs.get(name)]
    if "model" in {*swept_in_both, *names}:
        # Another kind of model has other options anyway.
        names = [name for name in names if "." not in name]
    return [name for name in names if name not in {*UNLISTED_SETTINGS, *swept_in_both}]


def _run_settings(spec: StoredSpec) -> dict[str, Any]:
    options = {f"model.{name}": value for name, value in spec.model.options.items()}
    model = spec.model.model_dump(exclude={"options"})
    return {"train_envs": spec.train_envs, "valid_envs": spec.valid_envs, "model": model, **options, **spec.settings}


def _shift_caveats(columns: Sequence[Column]) -> list[str]:
    shifts, sentences = shifts_of(columns), []
    if "background-images" in shifts:
        sentences.append("The digits of background-images probably overlap MNIST's training digits.")
    if any(shift.generated for shift in shifts.values()):
        sentences.append("Shifts marked generated were made from MNIST by recipe; they are not the published sets.")
    return sentences


def _published(summary: Summary) -> list[str]:
    published = summary.launch.published
    if not published or not any(cell.published for cell in summary.cells):
        return []
    sentences = published_protocol_sentences(summary) if published.source == SOURCE else []
    estimator = next((cell.row.estimator for cell in summary.cells if cell.row.estimator), None)
    if estimator and published.ece:
        basis = "is our inference, since the source states none" if published.ece.inferred else "is the source's"
        sentences.append(
            f"The published ECEs stand beside the rows marked '{estimator.short_name()}' "
            f"({estimator.describe()}). That estimator {basis}; the other ECE rows are our own measure."
        )
    return sentences
