"""The caption: the few lines without which a table would mislead. The notes say the rest."""

from ..summary.cells import SPREADS
from ..summary.columns import without_added
from ..summary.domainbed import SOURCE
from ..summary.summarize import Summary
from .choices import setting_rules, step_rules
from .data_sentences import sampler_sentences
from .entries import CHANGED_CODE_MARK, TEST_INPUTS_MARK, lacks_seeds
from .frozen_sentences import frozen_sentences
from .import_sentences import import_sentences
from .interval_sentences import interval_caption
from .join_sentences import for_each_sweep, sweep_names
from .method_notes import differing_test_environments, other_differences
from .phrases import value_range
from .posthoc_sentences import posthoc_in_brief
from .protocol_sentences import protocol_in_brief
from .soup_sentences import soups_in_brief
from .verdicts import findings


def caption(summary: Summary) -> str:
    return " ".join(caption_sentences(summary))


def caption_sentences(summary: Summary) -> list[str]:
    return [
        *_measures(summary),
        *for_each_sweep(summary, _training),
        *_differences(summary),
        *import_sentences(summary),
        *posthoc_in_brief(summary),
        *findings(summary),
        *interval_caption(summary),
        *_marks(summary),
        *_published(summary),
    ]


def _training(summary: Summary) -> list[str]:
    averaged = _averaged(summary)
    return [
        *frozen_sentences(summary.columns),
        *sampler_sentences(summary.columns),
        *(protocol_in_brief(summary) if summary.launch.protocol else step_rules(summary, brief=True)),
        *setting_rules(summary),
        *soups_in_brief(summary),
        *(["The weights are a mean over steps."] if averaged and all(averaged) else []),
    ]


def _averaged(summary: Summary) -> list[bool]:
    return [bool(column.spec.average) for column in without_added(summary.columns) if column.spec]


def _measures(summary: Summary) -> list[str]:
    metrics, units = {cell.row.metric for cell in summary.cells}, "in percent"
    known = {**summary.launch.metrics, **summary.scorer.decisions.metrics}
    if plain := [metric.title for name, metric in known.items() if name in metrics and not metric.percent]:
        units += f" ({' and '.join(plain)} as {'they are' if len(plain) > 1 else 'it is'})"
    seeds = {len(column.runs) for column in without_added(summary.columns)}
    spread = f"mean ± {SPREADS[summary.view.spread].title} over n={value_range(seeds)} seeds"
    sentences = [f"{sweep_names(summary)}: {spread if max(seeds) > 1 else 'n=1 seed, so no spread'}, {units}."]
    if "ece" in metrics:
        sentences.append(f"ECE: {summary.view.estimator.describe()}.")
    return sentences


def _differences(summary: Summary) -> list[str]:
    """What a reader would not guess from the columns' titles."""
    averaged = _averaged(summary)
    applies = {
        "run settings": other_differences(summary),
        "test environments": differing_test_environments(summary.columns),
        "test data": summary.join.separated,
        "weight averaging": any(averaged) and not all(averaged),
    }
    names = [name for name, found in applies.items() if found]
    runs = "trained runs" if any(column.is_imported for column in summary.columns) else "runs shown"
    return [f"The {runs} also differ in {' and '.join(names)} (see the notes)."] if names else []


def _marks(summary: Summary) -> list[str]:
    cells = summary.cells
    applies = {
        "[k/n]: only k of the n seeds count.": any(map(lacks_seeds, cells)),
        f"{CHANGED_CODE_MARK}: trained with other code.": any(cell.changed_code for cell in cells),
        f"{TEST_INPUTS_MARK}: predicts from batches of the test environment's unlabelled inputs.": (
            any(cell.saw_test_inputs for cell in cells)
        ),
        "[warm-up]: scored before the method began.": any(cell.in_warmup for cell in cells),
        "In brackets: the ECE's floor under perfect calibration, and whether the model is over- or underconfident.": (
            any(cell.floor is not None for cell in cells)
        ),
    }
    return [sentence for sentence, found in applies.items() if found]


def _published(summary: Summary) -> list[str]:
    published = summary.launch.published
    if not published or not any(cell.published for cell in summary.cells):
        return []
    sentences = [f"Published: {published.source}, with ours minus theirs in parentheses."]
    if published.source == SOURCE:
        sentences.append("Their ± is the population SD of 3 trials over √3; times 2.12, it is a sample SD.")
    if published.ece and published.ece.inferred and any(cell.row.estimator for cell in summary.cells):
        sentences.append("Their ECE estimator is our inference.")
    return sentences
