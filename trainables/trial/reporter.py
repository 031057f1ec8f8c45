"""What a run tells the writer while it trains: its step, its curves and its checkpoints."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from ...datasets.storage.scratch import scratch_folder
from ..store.layout import FileName, RunFile, StateFile
from ..store.records import HistoryPoint
from ..store.writer import Claim, Report, Writer
from ..training import checkpoints
from ..training.state import RunState
from .transfer import Content, receive, send

REPORT_SECONDS = 1.0
TURN_SECONDS = 0.25
"""Between the reports of runs that train together, so that many of them cost little more than one."""
ROUND_SECONDS = 8.0
"""The longest that a run waits for its turn, so that the display does not take it for stalled."""
POINTS_PER_SECOND = 1000
"""The curves are sent and stored whole, so long ones wait a second between reports for each so many points."""


class Interrupted(BaseException):
    """The run must stop here. Not an Exception, so that a user's `except` cannot swallow it."""


class Reporter:
    def __init__(
        self,
        key: str,
        writer: Writer,
        claim: Claim,
        checkpoint_seconds: float,
        on_point: Callable[[HistoryPoint], None] | None,
    ) -> None:
        self.warnings: list[str] = []
        self.resumed_from = 0
        self._key, self._writer, self._claim = key, writer, claim
        self._checkpoint_seconds, self._on_point = checkpoint_seconds, on_point
        self._started_at = self._reported_at = self._saved_at = time.monotonic()
        self._earlier_seconds = 0.0
        self._saved_step = self._points_announced = 0
        # None, so that the first report replaces any history of an earlier attempt, even with an empty one.
        self._points_sent: int | None = None
        self._curves_due_at = self._started_at

    @property
    def ticket(self) -> int:
        return self._claim.ticket

    @property
    def seconds(self) -> float:
        """The time of this attempt, plus that of earlier ones up to their checkpoint."""
        return self._earlier_seconds + (time.monotonic() - self._started_at)

    def resume(self, state: RunState, device: torch.device, otherwise: Callable[[RunState], None]) -> None:
        """Restore the run's checkpoint. If it has none, `otherwise` may restore another state."""
        if self._claim.has_checkpoint:
            try:
                with self.fetched(self._key, RunFile.CHECKPOINT) as path:
                    self._earlier_seconds = checkpoints.restore(state, self._key, path, device)
            except checkpoints.DamagedCheckpoint:
                self.warnings.append("its checkpoint is damaged, so it starts again")
        if not state.trainer.step:
            otherwise(state)
        self._saved_step = self.resumed_from = state.trainer.step
        if self.warnings or self.resumed_from:
            self._report(state, save=False)

    @contextmanager
    def fetched(self, run: str, name: FileName) -> Iterator[str]:
        """The path of a copy, on this node, of that run's file."""
        with tempfile.NamedTemporaryFile(dir=scratch_folder()) as file:
            receive(self._writer, run, name, file)
            yield file.name

    def store_state(self, state: RunState, name: StateFile, key: str) -> None:
        """The run's own result does not need it, so a full disk is only a warning."""
        seconds = self.seconds + (state.reused.seconds if state.reused else 0)
        try:
            last_piece = self.send(name, partial(checkpoints.save, state, key, seconds))
            self._writer.store_state(self._key, self._claim.ticket, name, last_piece)
        # torch reports a write that failed as a RuntimeError.
        except (OSError, RuntimeError):
            self.warnings.append(f"its state at step {name.step} could not be saved, so no other run starts from it")

    def heartbeat(self, state: RunState) -> bool:
        """Report and checkpoint when due, and say whether it checkpointed. If told to stop, raise Interrupted."""
        now, step = time.monotonic(), state.trainer.step
        save = now - self._saved_at >= self._checkpoint_seconds and step > self._saved_step
        # A search may prune the run at any new point, so the writer is then asked at once whether to go on.
        due = self.announce(state.curves.points) or save or now - self._reported_at >= REPORT_SECONDS
        if due and not self._report(state, save):
            self.checkpoint(state)
            raise Interrupted
        return save

    def checkpoint(self, state: RunState) -> None:
        self._report(state, save=state.trainer.step > self._saved_step, last=True)

    def heartbeat_without_steps(self) -> None:
        """Like `heartbeat`, for a derived run, which has no checkpoints."""
        if time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._reported_at = time.monotonic()
            if not self._writer.report(self._key, self._claim.ticket, Report(0, self.seconds, [])):
                raise Interrupted

    def announce(self, history: list[HistoryPoint]) -> bool:
        """Pass each new point to `on_point`. True if any was passed."""
        if self._on_point is None or self._points_announced == len(history):
            return False
        for point in history[self._points_announced :]:
            self._on_point(point)
        self._points_announced = len(history)
        return True

    def send(self, name: FileName, content: Content) -> bytes:
        """Returns the last piece, which goes with the report or the record."""
        return send(self._writer, self._key, self._claim.ticket, name, content)

    def _report(self, state: RunState, save: bool, last: bool = False) -> bool:
        """Returns whether to go on."""
        step, points, seconds = state.trainer.step, state.curves.points, self.seconds
        curves_are_due = save or last or time.monotonic() >= self._curves_due_at
        history = list(points) if curves_are_due and len(points) != self._points_sent else None
        checkpoint = (
            self.send(RunFile.CHECKPOINT, partial(checkpoints.save, state, self._key, seconds)) if save else None
        )
        report = Report(step, seconds, self.warnings, history, checkpoint, state.reused)
        go_on = self._writer.report(self._key, self._claim.ticket, report)
        self._reported_at = time.monotonic()
        if history is not None:
            self._points_sent, self._curves_due_at = len(points), self._reported_at + len(points) // POINTS_PER_SECOND
        if save:
            self._saved_at, self._saved_step = self._reported_at, step
        return go_on


class Reporters:
    """Those of a trial's unfinished runs. They report in turn, and checkpoint at the same step."""

    def __init__(self, checkpoint_seconds: float) -> None:
        self._running: deque[tuple[Reporter, RunState]] = deque()
        self._turn_seconds, self._turn_at = min(TURN_SECONDS, checkpoint_seconds), time.monotonic()

    def add(self, reporter: Reporter, state: RunState) -> None:
        self._running.append((reporter, state))
        self._turn_seconds = min(self._turn_seconds, ROUND_SECONDS / len(self._running))

    def remove(self, reporter: Reporter) -> None:
        self._running = deque(each for each in self._running if each[0] is not reporter)

    def heartbeat(self) -> None:
        for _ in range(self._turns_due()):
            self._running.rotate()
            reporter, state = self._running[0]
            try:
                if reporter.heartbeat(state):
                    self._checkpoint_the_others()
            except Interrupted:
                self._checkpoint_the_others()
                raise

    def _turns_due(self) -> int:
        if len(self._running) == 1 or not self._turn_seconds:
            return 1
        turns = int((time.monotonic() - self._turn_at) / self._turn_seconds)
        self._turn_at += turns * self._turn_seconds
        return min(turns, len(self._running))

    def _checkpoint_the_others(self) -> None:
        for reporter, state in list(self._running)[1:]:
            reporter.checkpoint(state)
