"""Checks of a sweep's stored runs before a launch relies on them: damaged files, and changed code or parents."""

import logging

from ...datasets.core.errors import InputError, listing
from ...trainables.store.layout import RunFile
from ...trainables.store.records import State
from ..config.launch_options import ChangedCode
from .derived import outdated
from .sweep_plan import SweepPlan

log = logging.getLogger("shiftsweep")


def set_aside_damaged(plan: SweepPlan) -> None:
    """Those runs then count as not started."""
    for key in dict.fromkeys(run.key for run in plan.runs()):
        if path := plan.results.damaged_file(key):
            log.warning("%s is damaged. That run is moved to set-aside/ and trained again.", path)
            plan.results.set_aside(plan.results.run_folder(key))


def set_aside_outdated(plan: SweepPlan) -> None:
    """A derived run is made again if one of its parents was, or will be."""
    for key in outdated(plan.reported(), plan.results):
        plan.results.set_aside(plan.results.run_folder(key))


def resolve_changed_code(plan: SweepPlan, choice: ChangedCode | None) -> None:
    """Without a choice, refuse to train new runs beside stored ones that other code trained."""
    results, stale, modules = plan.results, {}, set()
    for run in plan.runs():
        status = results.status(run.key)
        has_numbers = status.finished or status.state == State.PRUNED or results.has(run.key, RunFile.CHECKPOINT)
        if has_numbers and status.latest and (changed := results.changed_code(run.key, status, run.code)):
            stale[run.key] = run, status
            modules.update(changed)
    if not stale:
        return
    what = listing(f"{len(stale)} stored runs record another version, or none, of", sorted(modules))
    if choice == "keep":
        for key, (run, status) in stale.items():
            results.accept_code(key, status, run.code)
    elif choice == "retrain":
        if any(status.state == State.RUNNING for _, status in stale.values()):
            raise InputError(f"{what}\nAnother launch is still training some of them. Stop it first.")
        log.info("%s\nThey are moved to set-aside/ and trained again.", what)
        for search in plan.searches:
            if any(trial.key in stale for trial in search.journal):
                for path in search.files():
                    results.set_aside(path)
                search.reload()
        for key in stale:
            results.set_aside(results.run_folder(key))
    else:
        cure = "Add `--changed-code retrain`, or `--changed-code keep` if the change alters no number."
        if plan.has_work():
            raise InputError(f"{what}\nTraining the rest would mix the two. {cure}")
        log.warning("%s\n%s", what, cure)
