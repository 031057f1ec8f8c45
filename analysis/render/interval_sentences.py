"""What a table says of its intervals over examples."""

from ..stats.bootstrap import DRAWS, MIN_UNITS
from ..stats.example_terms import BINNED_ESTIMATORS
from ..summary.intervals import can_have_interval
from ..summary.summarize import Summary
from .phrases import listed


def interval_caption(summary: Summary) -> list[str]:
    if not summary.view.intervals:
        return []
    units = f", or whole units in {listed(summary.with_units)}," * bool(summary.with_units)
    return [f"(LOW to HIGH): the 95% interval over examples{units} for these very runs. It decides no mark."]


def interval_sentences(summary: Summary) -> list[str]:
    if not summary.view.intervals:
        return []
    sentences = [
        f"An interval over examples is from {DRAWS:,} draws of a Bayesian bootstrap. It leaves out the spread over "
        "seeds, and is not corrected for the number of rows."
    ]
    if any(cell.interval and cell.row.metric == "ece" for cell in summary.cells):
        sentences.append("Noise raises a binned ECE, so its interval reaches further below the value than above.")
    lacking = [cell for cell in summary.cells if cell.values and not cell.interval]
    possible = [cell for cell in lacking if can_have_interval(cell.row, summary.view.estimator)]
    if names := dict.fromkeys(f"{cell.column.name} in {cell.row.title}" for cell in possible):
        sentences.append(
            f"There is no interval without logits, with fewer than {MIN_UNITS} examples or units in a part, where "
            f"nothing varies, or where seeds without ids have different examples: {listed(names, '; ')}."
        )
    if len(possible) < len(lacking):
        sentences.append(
            "Intervals are given on held-out splits, for the built-in metrics of a run's record, and for the ECE over "
            f"{' or '.join(BINNED_ESTIMATORS)} bins."
        )
    return sentences
