"""The runs that a launch's table shows, and not those that it passed over."""

from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from .summarize import View, summarize


def shown_keys(results: Results, launch: Launch) -> set[str]:
    # Until every run has finished, any setting may yet be selected.
    if not all(results.record(run.key) for run in launch.runs if not run.searching):
        return launch.keys
    try:
        return {run.key for column in summarize(results, launch, View()).columns for run in column.runs}
    except ResultsError:
        # Without a table, no run is known to be passed over.
        return launch.keys
