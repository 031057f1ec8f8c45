"""Progress, read from the results folder: a live table on a terminal, and plain lines anywhere else."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...trainables.metrics import SPLITS, WORST, Scores, find, lookup
from ...trainables.metrics.definitions import has_groups
from ...trainables.store.files import ResultsError
from ...trainables.store.records import Record, RunStatus, State
from ...trainables.store.results import Results
from ..planning.runs import Run
from ..process.driver_guard import SHOWN_AFTER_SECONDS
from ..process.interrupts import StopRequest
from ..process.terminal import console
from .status import run_name, state_name

log = logging.getLogger("shiftsweep")
LINE_SECONDS = 30


class Display:
    def __init__(self, results: Results, stop: StopRequest, is_live: bool = False) -> None:
        """A live table counts the runs that end as planned, so those get no line of their own."""
        self.results, self.stop, self.is_live = results, stop, is_live
        self.runs: dict[str, Run] = {}
        self.running: dict[str, RunStatus] = {}
        self.ended: dict[str, State] = {}
        self.timings: dict[tuple[str, type], dict[str, tuple[float, int]]] = {}
        """For each dataset and kind of model, each run's share of its trial's seconds, and its steps."""
        self.changed_at: dict[str, tuple[object, float]] = {}
        """Each running run's last report, and when that was first seen."""
        self.starts: dict[str, int] = {}
        """The step from which a run is expected to train."""
        self.said: set[object] = set()
        self.started = time.time()

    def watch(self, runs: list[Run]) -> None:
        new = {run.key: run for run in runs if run.key not in self.runs}
        for key in new:
            if (status := self.results.status(key)).finished or status.state == State.PRUNED:
                self._end(key, new[key], status)
        self.runs = self.runs | new

    def refresh(self) -> None:
        """Read the results folder, and log each warning and each run that has ended."""
        runs, running, folder = self.runs, {}, self.results.runs_folder
        for key in os.listdir(folder) if folder.exists() else []:
            if key not in runs or key in self.ended:
                continue
            status, name = self.results.status(key), run_name(runs[key].entry())
            if status.latest and (status.finished or status.state == State.RUNNING):
                for warning in status.latest.warnings:
                    self._say_once((runs[key].entry().algorithm, warning), logging.WARNING, f"{name}: {warning}")
            if status.state == State.RUNNING:
                running[key] = status
                if self.changed_at.get(key, [None])[0] != (report := (status.step, status.seconds)):
                    self.changed_at[key] = report, time.monotonic()
                self._note_speed(key, runs[key], status)
            # An earlier launch's failure does not count: that run is about to be tried again.
            elif status.finished or (
                status.state in (State.FAILED, State.PRUNED) and self._changed_in_this_launch(key)
            ):
                self._end(key, runs[key], status)
                if self.is_live and status.state not in (State.FAILED, State.DIVERGED):
                    continue
                log.info(
                    "[%d/%d] %s: %s at step %d%s",
                    len(self.ended),
                    len(runs),
                    name,
                    state_name(status),
                    status.step,
                    _what_was_reused(status.record),
                )
        self.running = running
        if self.stop:
            self._say_once("stopping", logging.WARNING, "Stopping: saving checkpoints. Ctrl-C stops without them.")

    def summary(self) -> str:
        counts = Counter(self.ended.values())
        bad = "".join(
            f", {counts[state]} {state}" for state in (State.FAILED, State.DIVERGED, State.PRUNED) if counts[state]
        )
        left = [self._seconds_left(key) for key in self.runs if key not in self.ended]
        estimate = ""
        known = [seconds for seconds in left if seconds is not None]
        if silent := sum(bool(self._silence(key)) for key in self.running):
            estimate = f", {silent} of them perhaps stalled"
        elif known and self.running:
            trials = max(1, sum(status.share_of_trial for status in self.running.values()))
            seconds = duration(max(sum(known) / trials, *known))
            untimed = f", plus {len(left) - len(known)} not timed" if None in left else ""
            estimate = f", {self._bound(*self.runs.values())} {seconds} of training left{untimed}"
        return f"{len(self.ended)}/{len(self.runs)} runs ended{bad}, {len(self.running)} running{estimate}"

    def rows(self) -> Iterator[tuple[str, int, int, str, str]]:
        """For each running run: name, step, step limit, latest accuracy, time left."""
        for key, status in self.running.items():
            run, latest = self.runs[key], self.results.history(key)[-1:]
            accuracy = _accuracies(latest[0].scores) if latest else ""
            seconds = self._seconds_left(key)
            left = "" if seconds is None else f"{self._bound(run)} {duration(seconds / status.share_of_trial)} left"
            if status.step == run.spec.settings.max_steps or run.spec.parents:
                left = "scoring whole splits"
            if silence := self._silence(key):
                left = f"no progress for {duration(silence)}"
            yield run_name(run.entry()), status.step, run.spec.settings.max_steps, accuracy, left

    def table(self) -> Group:
        table = Table(box=None, show_header=False, pad_edge=False)
        for name, step, limit, accuracy, left in list(self.rows())[: max(3, console().height - 6)]:
            table.add_row(Text(name), ProgressBar(limit, step, width=12), f"{step}/{limit}", accuracy, left)
        return Group(table, Text(self.summary(), style="bold"))

    def _silence(self, key: str) -> float:
        """Seconds since the run's last report, if that is far longer than its steps have taken. Else 0."""
        status, seconds = self.running[key], time.monotonic() - self.changed_at[key][1]
        usual = status.seconds / status.own_steps if status.own_steps > 0 else SHOWN_AFTER_SECONDS
        return seconds if seconds > max(SHOWN_AFTER_SECONDS / 2, 3 * usual) else 0

    def _bound(self, *runs: Run) -> str:
        return "at most" if any(run.spec.settings.stop or run.searching for run in runs) else "about"

    def _seconds_left(self, key: str) -> float | None:
        run, reported = self.runs[key], self.running[key].step if key in self.running else 0
        timings = self.timings.get((run.dataset, type(run.spec.model)))
        # A derived run has no steps to time.
        if not timings or run.spec.parents:
            return None
        # Pooled over like runs, so that one slow first step counts for little.
        seconds, steps = map(sum, zip(*timings.values(), strict=True))
        return (run.spec.settings.max_steps - (reported or self.starts.get(key, 0))) * seconds / steps

    def _note_speed(self, key: str, run: Run, status: RunStatus) -> None:
        if status.own_steps > 0 and status.seconds and not run.spec.parents:
            timings = self.timings.setdefault((run.dataset, type(run.spec.model)), {})
            timings[key] = (status.seconds * status.share_of_trial, status.own_steps)
            # The latest few are enough, and keep a long sweep's cost per refresh flat.
            if len(timings) > 16:
                del timings[next(iter(timings))]

    def _end(self, key: str, run: Run, status: RunStatus) -> None:
        self.ended[key] = status.state
        self.changed_at.pop(key, None)
        self._note_speed(key, run, status)

    def _changed_in_this_launch(self, key: str) -> bool:
        return self.results.run_folder(key).stat().st_mtime >= self.started

    def _say_once(self, what: object, level: int, message: str) -> None:
        if what not in self.said:
            self.said.add(what)
            log.log(level, "%s", message)


def _what_was_reused(record: Record | None) -> str:
    if record and record.reused:
        return f", continued from step {record.reused.steps} of run {record.reused.run}"
    return ", scored from saved weights" if record and (record.trained_as or record.parents) else ""


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{minutes} min" if minutes < 90 else f"{seconds / 3600:.1f} h"


@contextmanager
def showing_progress(results: Results, stop: StopRequest, redraw: bool) -> Iterator[Display]:
    """Without `redraw` there are only plain lines, which do not draw over a debugger's prompt."""
    display, done = Display(results, stop, redraw and console().is_interactive), threading.Event()
    live = Live(console=console(), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)

    def follow() -> None:
        last_line = time.monotonic()
        while not done.wait(1):
            with suppress(OSError, ResultsError):
                display.refresh()
                if live.is_started:
                    live.update(display.table(), refresh=True)
                elif time.monotonic() - last_line >= LINE_SECONDS:
                    last_line = time.monotonic()
                    for name, step, limit, accuracy, left in display.rows():
                        log.info("  %s: step %d/%d  %s  %s", name, step, limit, accuracy, left)
                    log.info("%s", display.summary())

    if display.is_live:
        live.start()
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield display
    finally:
        done.set()
        thread.join()
        with suppress(OSError, ResultsError):
            display.refresh()
            live.stop()


def _accuracies(scores: Scores) -> str:
    def of(split: str) -> str:
        worst = find(scores, f"{split}/{WORST}/acc") if has_groups(scores) else None
        return f"{split} {lookup(scores, f'{split}/acc'):.1%}" + ("" if worst is None else f" (worst {worst:.1%})")

    return "  ".join(of(split) for split in SPLITS if split != "id_train" and split in scores)
