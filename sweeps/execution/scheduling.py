"""Keep an executor busy until a plan is done, while other launches may be working on the same runs."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress

from filelock import Timeout

from ...trainables.store.records import State
from ...trainables.store.results import Results
from ...trainables.trial.job import Job
from ..planning.branching import trajectories_of
from ..planning.disk_estimate import estimate_disk
from ..planning.jobs import JobFactory
from ..planning.search import Search
from ..planning.sweep_plan import SweepPlan
from ..planning.trials import Place, as_placed, joined, may_train_with, places_in_trials
from ..process.interrupts import StopRequest
from .base import Executor
from .branching_queue import BranchingQueue

log = logging.getLogger("shiftsweep")
POLL_SECONDS = 0.5


def run_searches(
    plan: SweepPlan, jobs: JobFactory, executor: Executor, stop: StopRequest, on_new_runs: Callable[[], None]
) -> None:
    """Go on until every search is decided. One that another launch holds is waited for, and its winner used."""
    searches = waiting = plan.open_searches()
    if not searches:
        return
    # Optuna is slow to import.
    from .search_queue import SearchQueue

    while waiting and not stop and not executor.gave_up:
        with ExitStack() as locks:
            locked = [search for search in waiting if _try_to_lock(search, locks)]
            for search in locked:
                search.reload()
            # A queue has one objective.
            for metric in dict.fromkeys(search.options.metric for search in locked):
                alike = [search for search in locked if search.options.metric == metric]
                if not (stop or (queue := SearchQueue(alike, jobs, executor, on_new_runs)).exhausted):
                    executor.run(queue)
            for search in locked:
                search.keep_if_decided()
        errors = executor.errors()
        if waiting := [search for search in waiting if search not in locked or _has_trials_left(search, errors)]:
            time.sleep(POLL_SECONDS)
    for search in searches:
        if search.decided and search.winner() is None:
            log.error(
                "%s / %s: no trial of the search ended normally.", search.example.dataset, search.example.algorithm
            )


def run_reported(
    plan: SweepPlan,
    jobs: JobFactory,
    executor: Executor,
    stop: StopRequest,
    on_starts: Callable[[dict[str, int]], None],
) -> None:
    """Go on until every reported run is finished, whichever launch trains it, or has failed in this one.

    `on_starts` learns the step from which each run is expected to train.
    """
    results, said_waiting = plan.results, False
    # Those that failed before go last, in case they leave the device unusable.
    runs = sorted(plan.unfinished(), key=lambda run: results.state(run.key) == State.FAILED)
    waiting = [jobs.job(run) for run in runs]
    # Of finished runs too, since a stack must be the same after an interruption.
    related = may_train_with([run for run in plan.reported() if not run.spec.parents], runs)
    trajectories = trajectories_of(related, jobs.provenance.versions)
    places, keeping = places_in_trials(related, trajectories, plan.data), estimate_disk(plan).keeping_states
    trajectories = as_placed(trajectories, places)
    for derived in (job.spec.key for job in waiting if job.parents):
        trajectories.pop(derived, None)
        places.pop(derived, None)
    while waiting and not stop and not executor.gave_up:
        ready = (job for job in waiting if all(map(results.outcome, job.spec.parents)))
        if free := [job for job in ready if results.state(job.spec.key) != State.RUNNING]:
            queue = BranchingQueue(joined(free, places), trajectories, keeping, results)
            on_starts(queue.expected_starts())
            executor.run(queue)
            _separate(executor.separated(), places)
        else:
            if not said_waiting:
                log.info("Another launch is training the last %d; waiting for it.", len(waiting))
            said_waiting = True
            time.sleep(POLL_SECONDS)
        waiting = _still_possible(waiting, executor.errors(), results)


def _still_possible(jobs: list[Job], errors: Collection[str], results: Results) -> list[Job]:
    """The unfinished ones, without those that failed and what is derived from them. That waits for a later launch."""
    left = {job.spec.key: job for job in jobs if job.spec.key not in errors and not results.record(job.spec.key)}
    possible = [job for job in left.values() if all(key in left or results.outcome(key) for key in job.spec.parents)]
    return possible if len(possible) == len(left) else _still_possible(possible, errors, results)


def _separate(failed: dict[str, str], places: dict[str, Place]) -> None:
    causes = Counter(cause.strip().splitlines()[-1] for key, cause in failed.items() if places.pop(key, None))
    for cause, runs in causes.items():
        log.warning(
            "%d runs could not train together, so each goes on alone: %s", runs, re.sub(r"^(\w+\.)+", "", cause)
        )


def _try_to_lock(search: Search, locks: ExitStack) -> bool:
    with suppress(Timeout):
        locks.enter_context(search.results.lock(f"search-{search.name}").acquire(blocking=False))
        return True
    return False


def _has_trials_left(search: Search, errors: dict[str, str]) -> bool:
    untried = len(search.trials) < search.budget
    return untried or any(not search.has_ended(trial) and trial.key not in errors for trial in search.trials)
