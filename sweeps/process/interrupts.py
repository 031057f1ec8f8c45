"""Ctrl-C and the signals that schedulers send."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name))
Handler = Callable[[int, FrameType | None], None]


class Signalled(BaseException):
    """A signal asked the command to end."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    # Under nohup a closed terminal must not stop the sweep.
    wanted = [number for number in SIGNALS if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    def handler(number: int, frame: FrameType | None) -> None:
        raise Signalled(number)

    with handled_by(handler):
        yield


@contextmanager
def shielding_children() -> Iterator[None]:
    """The processes that start in this block never get these signals, nor do their own children.

    SLURM and systemd signal every process of a job at once, and the launch needs its helpers to save checkpoints.
    Blocking is inherited and, unlike ignoring, outlasts any handler that a child sets.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def shield_only_this_process() -> None:
    """For a shielded process that runs users' code, which must be able to terminate the processes that it starts."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, []) & set(SIGNALS)

    def handle_with(handler: Handler | signal.Handlers) -> None:
        for number in blocked:
            signal.signal(number, handler)

    handle_with(lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: handle_with(signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)


class StopRequest:
    """While runs train, the first signal asks for checkpoints. A Ctrl-C after that does not wait for them."""

    GRACE_SECONDS = 120

    def __init__(self) -> None:
        self.number: int | None = None
        self._since = 0.0
        self._repeated = False

    def __bool__(self) -> bool:
        return self.number is not None

    def __call__(self, number: int, frame: FrameType | None = None) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        # Wrappers pass a signal on twice, and a scheduler repeats its own. Neither is a user who will not wait.
        elif number == signal.SIGINT and time.monotonic() - self._since > 1:
            self._repeated = True

    @property
    def overdue(self) -> bool:
        return bool(self) and (self._repeated or time.monotonic() - self._since > self.GRACE_SECONDS)
