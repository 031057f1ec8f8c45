"""What a table says of imported predictions. Nothing is known of how they were made."""

from collections.abc import Iterator
from dataclasses import replace

from ..summary.columns import Column, by_data, without_added
from ..summary.same_examples import TESTED, has_tests_by_seed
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
        "Without ids, only the number of each class shows that the test examples are those of the other columns": (
            list(_without_ids(columns))
        ),
    }
    found = [f"{text}: {short_names(chosen, columns)}." for text, chosen in applies.items() if chosen]
    return found + _impossible_examples(summary)


def _distinct(column: Column) -> int:
    return len({run.imported.digest for run in column.runs if run.imported})


def _without_ids(columns: list[Column]) -> Iterator[Column]:
    for _, members in by_data(columns):
        for column in members if len(members) > 1 else ():
            if any(not each.digest for run in column.runs for each in run.examples.get(TESTED, {}).values()):
                yield column


def _impossible_examples(summary: Summary) -> list[str]:
    """A zero changes only the NLL, and what is fitted by it."""
    has_nll = any(cell.row.metric == "nll" for cell in summary.cells)
    counts = {
        replace(column, calibrator=None, ensemble=False).name: count
        for column in summary.columns
        if (has_nll or column.calibrator)
        and (count := sum(run.imported.impossible for run in column.runs if run.imported))
    }
    if not counts:
        return []
    return [
        "Some predictions give the true class a probability of zero, which makes the NLL infinite. Here a zero counts "
        "as 2.2e-16, or as half of its run's least other probability if that is less. Over all seeds and splits: "
        f"{listed((f'{count:,} for {name}' for name, count in counts.items()), '; ')}."
    ]
