"""`shiftsweep run`: read the sweep, prepare its data, plan its runs, train what is unfinished, and print the table."""

import json
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from ..analysis.render.phrases import listed
from ..analysis.render.table import default_table
from ..analysis.summary.columns import grouped
from ..analysis.summary.launches import mention_earlier_launches
from ..datasets.core.errors import InputError
from ..datasets.core.process import usable_cores
from ..datasets.storage.folders import Folders
from ..datasets.storage.locks import file_lock, shared_use
from ..trainables.store.launches import Launch
from ..trainables.store.records import State
from ..trainables.store.results import Results
from ..trainables.store.writer import remove_leftovers
from .cluster.remote import run_on_cluster
from .config.launch_options import LaunchOptions
from .config.sweep_file import SweepFile, find, read_sweep
from .display.progress import showing_progress
from .display.retraining import explain_retraining
from .display.status import print_runs, run_name
from .execution.base import Executor
from .execution.in_process import InProcess
from .execution.scheduling import run_reported, run_searches
from .execution.tune.session import ray_session
from .planning.data_sources import DataSources
from .planning.derived import check_parents_have_weights, outdated
from .planning.disk_estimate import estimate_disk
from .planning.expansion import expand_sweep
from .planning.features import FeatureCache
from .planning.jobs import JobFactory
from .planning.kept_weights import delete_unselected_weights
from .planning.launch_file import describe_launch, note_code_of, with_own_files, write_launch
from .planning.own_scores import OwnScorer
from .planning.review import resolve_changed_code, set_aside_damaged, set_aside_outdated
from .planning.soups import check_soups_exist, check_soups_share_a_start
from .planning.start_check import check_metrics_are_defined, check_runs_can_start
from .planning.sweep_plan import SweepPlan, prepare_data
from .process.collector import collecting_rarely
from .process.interrupts import Signalled, StopRequest, handled_by
from .tracking.follow import mirroring

log = logging.getLogger("shiftsweep")


class _News(NamedTuple):
    """What this launch has to say that the sweep's last one has not said."""

    commands: bool
    """How to see the results."""
    other_launches: bool

    @classmethod
    def of(cls, plan: SweepPlan) -> "_News":
        """Before this launch is stored."""
        earlier = plan.results.launches(plan.file.header.name)
        repeats = bool(earlier) and earlier[-1].keys == {run.key for run in plan.runs()}
        # A first launch that was cut short never got as far as saying them.
        resumes_first = len(earlier) == 1 and repeats and plan.has_work()
        return cls(commands=not earlier or resumes_first, other_launches=not repeats)


def launch(options: LaunchOptions) -> int:
    """Returns the exit status."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    with ExitStack() as in_use:
        return _launch(options, in_use)


def _launch(options: LaunchOptions, in_use: ExitStack) -> int:
    """The locks on `in_use` keep `shiftsweep clean` out of the cache and the results folder."""
    results, folders = Results(options.results), Folders.choose(options.data_dir)
    file = _read(options, results)
    if results.root.exists() and not results.root.is_dir():
        raise InputError(f"--results {options.results} is a file, not a folder")
    if folders.data.is_file():
        raise InputError(f"the data folder {folders.data} is a file")
    with collecting_rarely():
        sweep = expand_sweep(file)
        in_use.enter_context(shared_use(folders.use_lock))
        data, read_only = DataSources(sweep, folders, results), _is_read_only(results)
        writes = not (options.dry_run or read_only)
        if writes and results.root.exists():
            _hold(results, in_use)
        plan = SweepPlan(sweep, data, results)
    if writes and not options.cluster and plan.has_work():
        estimate_disk(plan).require_room()
        prepare_data(sweep, data, results)
        # A download can change the data's identity, and so the keys.
        plan = SweepPlan(sweep, data, results)
    check_soups_exist(file, plan.reported())
    explain_retraining(plan)

    if options.dry_run:
        return _list_runs(plan)
    note_code_of(file, plan.runs())
    news = _News.of(plan)
    if read_only:
        return _show_read_only(plan, options, news)
    set_aside_damaged(plan)
    if not options.stop:
        resolve_changed_code(plan, options.changed_code)
    # The mirror ends last, so that the table never waits for it.
    with ExitStack() as after_table:
        if options.cluster:
            return _train_on_cluster(plan, options, news, after_table)
        set_aside_outdated(plan)
        check_runs_can_start(plan.work(), data)
        check_metrics_are_defined(plan.work(), file.header, data)
        reported, unfinished = plan.reported(), plan.unfinished()
        check_parents_have_weights(reported, unfinished, results)
        check_soups_share_a_start(file, reported, unfinished, data)
        FeatureCache(data).prepare(plan.work())
        # Only now is a new results folder made, so that bad input leaves none behind.
        _hold(results, in_use)
        return _conclude(plan, _train(plan, options, news, after_table), options, news)


def _read(options: LaunchOptions, results: Results) -> SweepFile:
    uploaded = json.loads(options.uploaded_paths.read_bytes()) if options.uploaded_paths else {}
    paths = {typed: Path(copy).resolve() for typed, copy in uploaded.items()}
    path = find(options.sweep) if options.sweep_text is None else Path(options.sweep).absolute()
    return read_sweep(path, options.overrides, paths, options.sweep_text, results)


def _is_read_only(results: Results) -> bool:
    return not os.access(next(path for path in [results.root, *results.root.parents] if path.exists()), os.W_OK)


def _hold(results: Results, in_use: ExitStack) -> None:
    """Raises if the folder's file system has no locks."""
    with file_lock(results.lock_file("probe")):
        pass
    in_use.enter_context(shared_use(results.use_lock))


def _list_runs(plan: SweepPlan) -> int:
    print_runs(plan.results, [run.entry() for run in plan.runs()])
    for search in plan.open_searches():
        print(search.describe(), flush=True)
    estimate_disk(plan).show()
    return 0


def _show_read_only(plan: SweepPlan, options: LaunchOptions, news: _News) -> int:
    if plan.has_work() or options.changed_code or outdated(plan.reported(), plan.results):
        raise InputError(f"{plan.results.root} is read-only, and there is work to store. Name a copy with --results.")
    log.info("%s is read-only, so this launch is not stored, and MLflow is left as it is.", plan.results.root)
    return _conclude(plan, {}, options, news)


def _train_on_cluster(plan: SweepPlan, options: LaunchOptions, news: _News, after_table: ExitStack) -> int:
    status = run_on_cluster(plan, options, after_table)
    if status in (0, 1) and not options.stop and (launches := plan.results.launches(plan.file.header.name)):
        OwnScorer(plan.results, plan.file.own_metrics).store(launches[-1].runs)
        delete_unselected_weights(plan, launches[-1])
        _print_table(plan.results, launches[-1], options, news)
    return status


def _train(plan: SweepPlan, options: LaunchOptions, news: _News, after_table: ExitStack) -> dict[str, str]:
    """Returns the errors of the runs that failed."""
    results, name, stop = plan.results, plan.file.header.name, StopRequest()
    work, reported, errors = plan.work(), {run.key for run in plan.reported()}, {}
    finished = [key for key in reported if results.outcome(key)]
    for key in finished:
        remove_leftovers(results, key)
    log.info("%s: %d runs, %d already finished. Results: %s", name, len(reported), len(finished), results.root)
    for search in plan.open_searches():
        log.info("%s", search.describe())
    own_scorer = OwnScorer(results, plan.file.own_metrics)
    own_scorer.store([run.entry() for run in plan.runs()])
    with collecting_rarely():
        write_launch(results, plan.file, plan.runs())

    if options.mlflow:
        after_table.enter_context(mirroring(results, name))
    with ExitStack() as stack:
        stack.enter_context(handled_by(stop))
        if work:
            if options.mlflow and news.commands:
                log.info("Watch it with: %s", _command("ui", options))
            executor = stack.enter_context(_executor(plan, options, stop))
            executor.admit(work)
            display = stack.enter_context(showing_progress(results, stop, redraw=not options.debug))

            def follow_the_plan() -> None:
                write_launch(results, plan.file, runs := plan.runs())
                display.watch(runs)

            jobs = JobFactory(plan.data, results)
            run_searches(plan, jobs, executor, stop, on_new_runs=follow_the_plan)
            follow_the_plan()
            run_reported(plan, jobs, executor, stop, on_starts=display.starts.update)
            errors = executor.errors()
    if stop.number is not None:
        raise Signalled(stop.number)
    own_scorer.store([run.entry() for run in plan.reported()])
    own_scorer.store_imported([run.entry() for run in plan.reported()])
    delete_unselected_weights(plan, describe_launch(plan.file, plan.runs()))
    return errors


@contextmanager
def _executor(plan: SweepPlan, options: LaunchOptions, stop: StopRequest) -> Iterator[Executor]:
    if options.debug:
        with InProcess(plan.results, stop) as in_process:
            yield in_process
        return
    with ray_session(options.address, plan.results.log_file("ray"), stop) as session:
        # It imports Ray, which must wait for the session to set its environment.
        from .execution.tune.executor import TuneExecutor

        with TuneExecutor(session, plan.results, plan.data.folders, stop, options.wait) as executor:
            yield executor


def _conclude(plan: SweepPlan, errors: dict[str, str], options: LaunchOptions, news: _News) -> int:
    """Show the errors and the table. Returns the exit status."""
    runs, states = plan.runs(), [plan.results.state(run.key) for run in plan.reported()]
    launch = with_own_files(describe_launch(plan.file, runs), plan.results, plan.file, runs)
    names = {run.key: run_name(run) for run in launch.parents + launch.runs}
    for error, keys in grouped((error.rstrip(), key) for key, error in errors.items()).items():
        log.error("%s failed:\n%s", listed(f"{names.get(key, 'a run')} ({key})" for key in keys), error)
    if states:
        # Not the latest stored launch of this name, which another process may have written since.
        _print_table(plan.results, launch, options, news)
    normal = all(state in (State.THRESHOLD, State.STEP_LIMIT) for state in states)
    return 0 if normal and not errors and all(search.winner() for search in plan.searches) else 1


@collecting_rarely()
def _print_table(results: Results, launch: Launch, options: LaunchOptions, news: _News) -> None:
    print(default_table(results, launch), flush=True)
    if news.other_launches:
        mention_earlier_launches(results, launch)
    if news.commands:
        log.info("\nFigures: %s\nMLflow:  %s", _command("report", options), _command("ui", options))


def _command(name: str, options: LaunchOptions) -> str:
    results = [] if options.results == Path("results") else ["--results", str(options.results)]
    return shlex.join(["shiftsweep", name, *results])
