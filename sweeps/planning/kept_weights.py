"""`keep_weights: selected`: once a sweep has finished, delete the weights of the runs that its table passed over."""

import logging

from ...analysis.summary.summarize import shown_keys
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.layout import RunFile
from ...trainables.store.shared_runs import listed_elsewhere
from .sweep_plan import SweepPlan

log = logging.getLogger("shiftsweep")


def delete_unselected_weights(plan: SweepPlan, launch: Launch) -> None:
    """Only of runs that were trained under this setting, that no other launch selected, and no other sweep has."""
    results, runs = plan.results, plan.reported()
    keys = {run.key for run in runs} - {run.key for run in runs if run.keep_weights != "selected"}
    for each in [launch, *results.launches()] if keys else []:
        if keys & each.keys:
            keys -= shown_keys(results, each) if each.name == launch.name else each.keys
    try:
        keys -= listed_elsewhere(results) if keys else set()
    except (ResultsError, OSError) as error:
        log.warning("keep_weights: no weights were deleted. %s", error)
        return
    unselected = [
        key
        for key in keys
        if results.has(key, RunFile.WEIGHTS)
        and (record := results.record(key))
        and record.provenance.keep_weights == "selected"
    ]
    for key in unselected:
        results.run_file(key, RunFile.WEIGHTS).unlink(missing_ok=True)
    if unselected:
        log.info("keep_weights: deleted the weights of %d runs that were not selected.", len(unselected))
