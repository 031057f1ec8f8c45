"""`shiftsweep import domainbed`: a sweep of DomainBed's becomes a launch and its runs."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from ...analysis.render.phrases import counted, listed
from ...analysis.summary.domainbed import ENVIRONMENTS
from ...analysis.summary.selection import TRAINING_DOMAIN
from ...datasets.core.errors import InputError
from ...trainables.store.launches import DRAW, Launch, PlannedRun, StoredBenchmark, StoredProtocol
from ...trainables.store.results import Results
from ..planning.launch_file import name_for_import, store_launch
from .domainbed_files import SWAD_LOG, Attempt, read_sweep_folder
from .domainbed_labels import departures, planned_runs, run_labels, varying
from .domainbed_runs import ImportedRun, grouped, with_endings

log = logging.getLogger("shiftsweep")
Labelled = tuple[ImportedRun, PlannedRun]


def import_domainbed(folder: Path, name: str, results: Results) -> Launch:
    """The folder is only read. Importing it again stores what is new, and the latest import is the one shown."""
    name = name_for_import(name, results, lambda launch: launch.is_imported)
    sweep = read_sweep_folder(folder)
    usable: list[Attempt] = []
    other: list[Attempt] = []
    for attempt in sweep.attempts:
        held_out = len(attempt.args.test_envs)
        (usable if held_out in (1, 2) and held_out < attempt.environments else other).append(attempt)
    runs = sorted(with_endings(usable), key=_table_order)
    labelled, repeats = _without_repeats(list(zip(runs, planned_runs(runs), strict=True)))
    if all(planned.left_out for _, planned in labelled):
        raise InputError(f"no run in {folder} holds out exactly one environment, and DomainBed reports only those")
    left_out = {
        "lines that are cut short or are no results": list(sweep.unreadable_lines),
        "folders without results": sweep.without_results,
        "runs that hold out neither one environment nor two": [attempt.folder for attempt in other],
        "runs that repeat a trial's draw with other numbers (the lowest seed is kept, then the first folder)": repeats,
        "arguments that are new at each start, and so are taken for a run's name": sorted(run_labels(runs)),
        f"SWAD's own result, which is only in {SWAD_LOG}. These rows are of the network in training, until SWAD "
        "stopped it": list(dict.fromkeys(run.algorithm for run in runs if run.attempt.uses_swad)),
    }
    kept = [run for run, _ in labelled]
    algorithms = {planned.algorithm: planned.algorithm for _, planned in labelled}
    launch = Launch(
        name=name,
        select=TRAINING_DOMAIN,
        baseline=None,
        published=None,
        search=None,
        overrides=[],
        protocol=StoredProtocol(
            imported=True,
            benchmarks=_benchmarks(kept),
            algorithms=algorithms,
            departures=departures(kept),
            notes=[f"The import left out {what}: {listed(where)}." for what, where in left_out.items() if where],
        ),
        runs=[planned for _, planned in labelled],
        launched=time.time(),
    )
    for run in kept:
        run.store(results)
    store_launch(results, launch)
    unfinished = sum(not run.is_finished for run in kept)
    log.info("%s: imported %s, %d unfinished. Results: %s", name, counted(len(kept), "run"), unfinished, results.root)
    return launch


def _table_order(run: ImportedRun) -> tuple[object, ...]:
    """ERM comes first, which makes it the baseline."""
    args = run.attempt.args
    held_out = len(args.test_envs), sorted(args.test_envs)
    return args.dataset, args.algorithm != "ERM", run.algorithm, held_out, args.trial_seed, args.hparams_seed


def _without_repeats(labelled: list[Labelled]) -> tuple[list[Labelled], list[str]]:
    """One run for each draw, and the folders of the finished repeats that are no copies. No score or time decides."""

    def slot(pair: Labelled) -> tuple[object, ...]:
        planned = pair[1]
        labels = planned.dataset, repr(planned.variant), planned.algorithm, planned.held_out
        return *labels, planned.seed, planned.setting[DRAW]

    def precedence(pair: Labelled) -> tuple[object, ...]:
        run, attempt = pair[0], pair[0].attempt
        return not run.is_finished, 0 if run.is_finished else -attempt.last_step, attempt.args.seed or 0, attempt.folder

    kept, repeats = [], []
    for same in grouped(labelled, slot).values():
        first, *others = sorted(same, key=precedence)
        _require_one_setting([run.attempt for run, _ in (first, *others) if run.is_finished])
        kept.append(first)
        repeats += [run.attempt.folder for run, _ in others if run.is_finished and run.key != first[0].key]
    return kept, repeats


def _require_one_setting(attempts: Sequence[Attempt]) -> None:
    """Of one draw. Nothing shows which of the other draws belong with which."""
    for other in attempts[1:]:
        if names := varying([attempts[0].training_hparams, other.training_hparams]):
            raise InputError(
                f"{attempts[0].folder} and {other.folder} are the same draw of {other.args.algorithm}, but differ in "
                f"{listed(sorted(names))}, so they come from sweeps with other search spaces. "
                "Put each sweep in a folder of its own, and import each under its own --name."
            )


def _benchmarks(runs: Sequence[ImportedRun]) -> dict[str, StoredBenchmark]:
    found = {}
    for dataset, members in grouped(runs, lambda run: run.attempt.args.dataset).items():
        if all(run.environments == ENVIRONMENTS.get(str(dataset)) for run in members):
            held_out = list(dict.fromkeys(run.test_envs[0] for run in members if len(run.test_envs) == 1))
            found[str(dataset)] = StoredBenchmark(
                name=str(dataset), environments=members[0].environments, held_out=held_out
            )
    return found
