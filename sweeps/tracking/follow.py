"""The mirror of a launch. It is a process of its own, so that no tracking server can stall or stop training.

It follows the results folder until its standard input closes, and then makes a last pass. That also happens when the
launch is killed, so runs do not stay RUNNING. Each line that it prints shows that it is alive, and one with text is a
warning for the user, or after PROGRESS what is left to do.
"""

import logging
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.live import Live

from ...trainables.store.results import Results
from ..process.collector import collecting_rarely
from ..process.interrupts import shielding_children
from ..process.terminal import console
from .addresses import MLFLOW_SETTINGS, error_text, tracking_uri

log = logging.getLogger("shiftsweep")

FOLLOW_SECONDS, RETRY_SECONDS, DYING_SECONDS, QUIET_SECONDS = 2, 15, 10, 3
TIMEOUT_SECONDS = 90
"""The longest that a launch waits for a mirror that shows no sign of life."""
PROGRESS = "progress: "
WAITING = "Bringing MLflow up to date. Ctrl-C leaves that to the next launch or `shiftsweep ui`."


@contextmanager
def mirroring(results: Results, sweep_name: str) -> Iterator[subprocess.Popen[str]]:
    """Mirror the results folder, this sweep first, for as long as the block lasts."""
    log_file = results.log_file("mlflow")
    log_file.parent.mkdir(parents=True, exist_ok=True)
    # -P keeps the working folder off the path: a user's `datasets` or `mlflow.py` may lie there.
    command = [sys.executable, "-P", "-m", __name__, str(results.root), sweep_name]
    with log_file.open("ab") as errors, shielding_children():
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | MLFLOW_SETTINGS,
            text=True,
            process_group=0,
        )
    alive = threading.Event()
    # On a terminal it is gone afterwards, so that the launch ends with its table. Elsewhere it shows nothing.
    status = Live(WAITING, console=console(), transient=True, redirect_stdout=False, redirect_stderr=False)
    listener = threading.Thread(target=_listen, args=(process, alive, status), daemon=True)
    listener.start()
    try:
        yield process
    finally:
        try:
            _finish(process, listener, alive, status)
        finally:
            process.kill()
            status.stop()
        if process.wait():
            log.warning("MLflow is not up to date; the next launch or `shiftsweep ui` fills it in. See %s", log_file)


def _listen(process: subprocess.Popen[str], alive: threading.Event, status: Live) -> None:
    assert process.stdout is not None
    for line in process.stdout:
        alive.set()
        if line.startswith(PROGRESS):
            status.update(f"{WAITING}\n{line.removeprefix(PROGRESS).rstrip()}")
        elif line.strip():
            log.warning("%s", line.rstrip())


def _finish(process: subprocess.Popen[str], listener: threading.Thread, alive: threading.Event, status: Live) -> None:
    assert process.stdin is not None
    # The mirror may have died already.
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"\n")
    process.stdin.close()
    listener.join(QUIET_SECONDS)
    if listener.is_alive() and console().is_interactive:
        status.start()
    alive.set()
    while alive.is_set() and listener.is_alive():
        alive.clear()
        listener.join(TIMEOUT_SECONDS)
    if not listener.is_alive():
        process.wait()


def _wait_for_locks(results: Results) -> None:
    """A killed launch closes its pipe before its runs' locks are free, and until then they read as running."""
    # Not for ever, since some may be another launch's.
    deadline, held = time.monotonic() + DYING_SECONDS, list(results.started_keys())
    while (held := list(filter(results.is_locked, held))) and time.monotonic() < deadline:
        time.sleep(0.1)


@collecting_rarely()
def _follow(root: str, sweep_name: str) -> int:
    from .mirror import Mirror

    closed = threading.Event()

    def wait_for_the_end() -> None:
        try:
            # A launch that ends in order says so first.
            if not os.read(0, 1):
                _wait_for_locks(Results(root))
        finally:
            closed.set()

    threading.Thread(target=wait_for_the_end, daemon=True).start()

    def say(line: str = "") -> None:
        # After the launch is killed nobody listens, and the last pass must still be made.
        with suppress(OSError):
            os.write(1, f"{line}\n".encode())

    def on_progress() -> None:
        line = mirror.progress_line() if mirror and closed.is_set() else ""
        say(line and PROGRESS + line)

    results, failing = Results(root), False
    mirror: Mirror | None = None
    while True:
        last = closed.is_set()
        try:
            mirror = mirror or Mirror(results, tracking_uri(results), sweep_name, on_progress)
            if last:
                mirror.read_own_scores_again()
            mirror.sync(short=True)
            failing = False
        except Exception as error:
            traceback.print_exc()
            if not failing:
                say(f"MLflow cannot be written, which does not affect training: {error_text(error)}")
            # What was half written is found again by reading the store anew.
            mirror, failing = None, True
        if last:
            return int(failing)
        closed.wait(max(FOLLOW_SECONDS, mirror.rest_seconds) if mirror else RETRY_SECONDS)


if __name__ == "__main__":
    # The launch waits for this process, and a normal exit spends a second on unloading MLflow.
    os._exit(_follow(*sys.argv[1:]))
