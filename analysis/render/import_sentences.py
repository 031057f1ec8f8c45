"""What a table says of imported predictions. Nothing is known of how they were made."""

from collections.abc import Iterator

from ...trainables.metrics.calibrators import TEMPERATURE
from ..summary.columns import Column, without_added
from ..summary.comparisons import with_baselines
from ..summary.examples import has_tests_by_seed, lacks_ids_to_compare
from ..summary.rows import SPLIT_TITLES
from ..summary.summarize import Summary
from .phrases import listed, short_names


def import_sentences(summary: Summary) -> list[str]:
    """For the caption."""
    sweeps = summary.by_sweep
    return [
        f"The predictions{f' of {sweep.launch.name}' * (len(sweeps) > 1)} were imported from {file}, which does not "
        "say how they were made or what data chose them."
        for sweep in sweeps
        if (file := sweep.launch.imported_from)
    ]


def import_notes(summary: Summary) -> list[str]:
    columns = without_added(summary.columns)
    imported = [column for column in columns if column.is_imported]
    applies = {
        "All seeds have identical predictions, so they are one fixed model, and its ± of 0 says nothing of other "
        "training data or test examples": [column for column in imported if _distinct(column) == 1 < len(column.runs)],
        "Some seeds have identical predictions, and count once in a test": [
            column for column in imported if 1 < _distinct(column) < len(column.runs)
        ],
        "The test examples differ between the seeds, and a comparison takes the seeds whose examples both sides have": (
            list(filter(has_tests_by_seed, imported))
        ),
    }
    found = [f"{text}: {short_names(chosen, columns)}." for text, chosen in applies.items() if chosen]
    return [*found, *_without_ids(summary), *_zeros(summary)]


def _distinct(column: Column) -> int:
    return len({run.imported.digest for run in column.runs if run.imported})


def _without_ids(summary: Summary) -> Iterator[str]:
    pairs = [pair for pair in with_baselines(summary.cells, summary.baseline) if lacks_ids_to_compare(*pair)]
    if names := dict.fromkeys(f"{cell.column.name} and {base.column.title}" for cell, base in pairs):
        splits = dict.fromkeys(SPLIT_TITLES[cell.row.split] for cell, _ in pairs)
        yield (
            f"Not compared in {listed(splits)}, since without ids nothing shows that the examples are the same ones: "
            f"{listed(names, '; ')}. A file of predictions gives them in a column id."
        )


def _zeros(summary: Summary) -> Iterator[str]:
    if names := dict.fromkeys(cell.column.name for cell in summary.cells if cell.is_infinite):
        yield (
            "The NLL is infinite, and is not tested, where some seed gives a true class the probability zero: "
            f"{listed(names, '; ')}. The Brier score is always finite, as is the NLL under --calibrate isotonic."
        )
    if names := dict.fromkeys(cell.column.name for cell in summary.cells if cell.has_unbounded_spread):
        yield f"An NLL has no ± and no test where it is infinite without one of the members: {listed(names, '; ')}."
    scaled = [column for column in summary.columns if column.calibrator in (TEMPERATURE, "vector")]
    if chosen := [column for column in scaled if any(run.imported and run.imported.impossible for run in column.runs)]:
        yield (
            "Scaling leaves a probability of zero as it is. Where that makes ID-Valid's NLL infinite, it minimises the "
            f"Brier score instead: {short_names(chosen, summary.columns)}."
        )
