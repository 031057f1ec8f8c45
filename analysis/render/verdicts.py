"""Comparisons in words: a sentence for each, and a table's account of the tests."""

from ..stats.paired import MAX_SEEDS, seeds_needed
from ..summary.comparisons import Comparison, untested_columns, untested_without_ids
from ..summary.summarize import Summary
from .phrases import counted, listed, value_range


def verdict_sentence(comparison: Comparison) -> str:
    difference = comparison.difference
    direction = "higher" if difference.mean > 0 else "lower"
    if comparison.holds:
        return f"{direction} than {comparison.baseline.column.title} ({comparison.verdict}); the difference holds"
    if difference.sd is None:
        return "one paired seed cannot tell; run more" if comparison.is_paired else "one seed cannot tell; run more"
    if difference.p is None:
        return "neither varies over its seeds, so seeds cannot tell"
    if comparison.adjusted_p is None:
        return "not tested"
    if not difference.sd:
        tied = f"{direction} by the same amount in every seed, but the seeds are too few for a test"
        return tied if comparison.is_inconclusive else "identical in every seed"
    finding = "no detectable difference"
    if comparison.is_inconclusive:
        finding = f"{direction} by its own interval, but not once corrected"
    if comparison.has_ensemble:
        # More seeds would make another ensemble, with another difference.
        return finding
    needed = seeds_needed(difference.mean, difference.sd, comparison.family)
    amount = f"about {max(needed, difference.n + 1)}" if needed else f"over {MAX_SEEDS:,}"
    return f"{finding}; {amount} seeds would resolve one of this size"


def findings(summary: Summary) -> list[str]:
    """For the caption: what the marks mean, and what their absence does not."""
    cannot_test = _untested_unpaired(summary) or untested_without_ids(summary.cells, summary.baseline)
    cannot_test_nll = summary.has_infinite_cells or any(cell.has_unbounded_spread for cell in summary.cells)
    if not (tested := _tested(summary)):
        return ["No difference is tested (see the notes)."] if cannot_test else []
    baselines = _baselines(tested)
    baseline = baselines[0] if len(baselines) == 1 else "each one's baseline"
    inconclusive = any(comparison.is_inconclusive for comparison in tested)
    if any(comparison.holds for comparison in tested):
        finding = f"Bold (or *) is better and † is worse than {baseline}"
    else:
        finding = f"No difference from {baseline} {'holds' if inconclusive else 'is detectable'}"
    sentences = [f"{finding} ({_test_name(tested)} of {_tested_rows(tested)}, Holm-corrected, 5% level)."]
    if inconclusive or _untested(summary) or cannot_test or cannot_test_nll:
        sentences.append("Unmarked does not mean equal.")
    return sentences


def statistics_sentences(summary: Summary) -> list[str]:
    tested = _tested(summary)
    sentences = [_test_description(tested)] if tested else []
    if len(_baselines(tested)) > 1:
        sentences.append(
            f"Each method has its own baseline. That is the setting of {summary.baseline} that agrees most with the "
            f"method's own; the settings of {summary.baseline} itself are compared with the first."
        )
    if inconclusive := sum(comparison.is_inconclusive for comparison in tested):
        sentences.append(
            f"{counted(inconclusive, 'unmarked difference')} would hold but for the correction "
            "or a tie, and more seeds may confirm that (see --compare)."
        )
    if untested := _untested(summary):
        sentences.append(f"Not tested, for lack of two paired seeds: {listed(untested, '; ')}.")
    if untested := _untested_unpaired(summary):
        sentences.append(
            f"Not tested over seeds, since one side has a single seed or neither varies: {listed(untested, '; ')}."
        )
    return sentences


def _tested(summary: Summary) -> list[Comparison]:
    return [comparison for comparison in summary.comparisons if comparison.adjusted_p is not None]


def _untested(summary: Summary) -> list[str]:
    # With one seed, the caption has already said that there is no spread.
    return [column.name for column in untested_columns(summary.cells, summary.baseline) if len(column.runs) > 1]


def _untested_unpaired(summary: Summary) -> list[str]:
    untested = [pair for pair in summary.comparisons if pair.difference.p is None and not pair.is_paired]
    return list(dict.fromkeys(pair.cell.column.name for pair in untested))


def _test_name(tested: list[Comparison]) -> str:
    kinds = sorted({"paired" if comparison.is_paired else "unpaired" for comparison in tested})
    return f"{' or '.join(kinds)} t-test"


def _baselines(tested: list[Comparison]) -> list[str]:
    return list(dict.fromkeys(comparison.baseline.column.title for comparison in tested))


def _tested_rows(tested: list[Comparison]) -> str:
    rows = [comparison.cell.row for comparison in tested]
    if all(row.split == "ood_test" for row in rows):
        return "OOD-Test"
    return "the named measures" if all(row.named for row in rows) else "OOD-Test and the named measures"


def _test_description(tested: list[Comparison]) -> str:
    test = "The t-test is paired over seeds"
    unpaired = dict.fromkeys(comparison.cell.column.title for comparison in tested if not comparison.is_paired)
    if not any(comparison.is_paired for comparison in tested):
        test = "The t-test is Welch's, since the seeds are not paired"
    elif unpaired:
        test = f"The t-test is Welch's for {listed(unpaired)}, whose seeds are not the baseline's, and otherwise paired"
    if any(comparison.pooled_p is not None for comparison in tested):
        test += ", sharing the level with one that pools a row's variances"
    sizes = {comparison.family for comparison in tested}
    family = f"{value_range(sizes)} comparison{'s' * (max(sizes) > 1)}"
    several = len({comparison.cell.column.data.dataset for comparison in tested}) > 1
    return f"{test}, and is Holm-corrected for {family}{' on each dataset' * several}."
