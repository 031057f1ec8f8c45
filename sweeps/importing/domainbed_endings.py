"""Which of DomainBed's runs have finished. Its versions and forks end their logs in different ways."""

from collections.abc import Sequence

from ...analysis.summary.domainbed import STEPS
from .domainbed_files import Attempt
from .domainbed_runs import ImportedRun, grouped

SWAD_FORK_STEPS = {"DomainNet": 15_001}


def with_endings(attempts: Sequence[Attempt]) -> list[ImportedRun]:
    """Users often copy the results without the files `done`, and a restart leaves an old one in place."""
    runs = []
    for alike in grouped(attempts, _script_and_length).values():
        done = [attempt.last_step + 1 for attempt in alike if attempt.is_marked_done and not attempt.uses_swad]
        length = alike[0].args.steps or max(done, default=_usual_length(alike[0]))
        furthest = max(attempt.last_step for attempt in alike)
        runs += [ImportedRun(attempt, _is_finished(attempt, length, furthest)) for attempt in alike]
    return runs


def trained_steps(attempt: Attempt) -> int:
    """Of a finished run. For one that SWAD stopped, the most that it would have trained."""
    usual = _usual_length(attempt)
    had_usual = attempt.last_step < usual and (attempt.uses_swad or _made_last_regular_check(attempt, usual))
    return attempt.args.steps or (usual if had_usual else attempt.last_step + 1)


def _is_finished(attempt: Attempt, length: int, furthest: int) -> bool:
    # `done` alone is trusted only where nothing says how long the run should be.
    if attempt.last_step + 1 >= length or (attempt.is_marked_done and (attempt.uses_swad or not attempt.args.steps)):
        return True
    # Until January 2021, a last step between two checks was not logged. `task` was added in the same week.
    logs_no_more = "task" not in attempt.args.model_fields_set and attempt.last_step == furthest
    return _made_last_regular_check(attempt, length) and (attempt.is_marked_done or logs_no_more)


def _made_last_regular_check(attempt: Attempt, length: int) -> bool:
    steps = [check.step for check in attempt.checks]
    interval = attempt.args.checkpoint_freq or (steps[1] - steps[0] if len(steps) > 1 else 1)
    return attempt.last_step == (length - 1) // interval * interval


def _script_and_length(attempt: Attempt) -> tuple[object, ...]:
    args = attempt.args
    return args.dataset, args.steps, args.checkpoint_freq, "task" in args.model_fields_set, attempt.is_of_swad_fork


def _usual_length(attempt: Attempt) -> int:
    return SWAD_FORK_STEPS.get(attempt.args.dataset, STEPS) if attempt.is_of_swad_fork else STEPS
