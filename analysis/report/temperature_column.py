"""The baseline with a temperature, which a calibration method has to beat, and which the report adds by default."""

from dataclasses import replace

from ...trainables.metrics.calibrators import TEMPERATURE
from ..summary.added_columns import NO_LOGITS, NO_VALIDATION
from ..summary.columns import Column, grouped, shifts_of
from ..summary.comparisons import Comparison, compare
from ..summary.notes import DETAIL, Note, note
from ..summary.runs import has_logits
from ..summary.summarize import Summary, summarize


def with_scaled_baseline(plain: Summary) -> tuple[Summary, list[Note]]:
    """On each dataset where a temperature can be fitted, and the warnings that name the others."""
    # In a shift study the columns are networks, not calibration methods.
    compares_networks = shifts_of(plain.columns) and len({column.algorithm for column in plain.columns}) > 1
    is_asked_for = any(column.calibrator == TEMPERATURE for column in plain.columns)
    if is_asked_for or plain.launch.is_imported or compares_networks:
        return plain, []
    algorithm = next(column.algorithm for column in plain.columns if plain.baseline in (column.method, column.title))
    by_dataset: dict[str, list[Column]] = {}
    for column in plain.columns:
        if column.algorithm == algorithm and column.scored:
            by_dataset.setdefault(column.data.dataset, []).append(column)
    obstacles = {dataset: _obstacle(plain, columns) for dataset, columns in by_dataset.items()}
    warnings = [
        note(
            "no_scaled_baseline",
            DETAIL,
            [column for dataset in lacking for column in by_dataset[dataset]],
            algorithm=algorithm,
            datasets=lacking,
            obstacle=obstacle,
        )
        for obstacle, lacking in grouped((why, dataset) for dataset, why in obstacles.items() if why).items()
    ]
    if not (datasets := [dataset for dataset, obstacle in obstacles.items() if not obstacle]):
        return plain, warnings
    view = replace(plain.view, temperature=[algorithm], scaled_datasets=datasets)
    scaled = summarize(plain.results, plain.launch, view)
    # The table's tests have spent the whole level, and a column that nobody asked for must not take a mark from them.
    as_in_table = {comparison.cell.key: comparison for comparison in plain.comparisons}
    comparisons = tuple(as_in_table.get(pair.cell.key) or _untested(pair) for pair in scaled.comparisons)
    return replace(scaled, comparisons=comparisons), warnings


def _untested(comparison: Comparison) -> Comparison:
    return replace(comparison, pooled_p=None, adjusted_p=None, family=0)


def _obstacle(summary: Summary, columns: list[Column]) -> str | None:
    runs = [run for column in columns for run in column.scored]
    if not all("id_valid" in run.scores for run in runs):
        return NO_VALIDATION
    if not any(has_logits(summary.results, run) or summary.scorer.temperature(run) for run in runs):
        return NO_LOGITS
    return None


def against_scaled_baseline(summary: Summary) -> tuple[str | None, list[Comparison]]:
    """The first scaled column's title and the others' untested differences from it, unless it is the baseline."""
    title = next((column.title for column in summary.columns if column.is_scaled_copy), None)
    if title is None or title == summary.baseline:
        return None, []
    comparisons = compare(summary.cells, title)
    return title, [_untested(pair) for pair in comparisons if not pair.cell.column.is_scaled_as(pair.baseline.column)]
