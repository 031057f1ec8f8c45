"""The mirror runs as a process of its own, so that no tracking server can stall or stop training."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...trainables.store.results import Results
from ..process.interrupts import shielding_children
from .addresses import MLFLOW_SETTINGS

log = logging.getLogger("shiftsweep")

TIMEOUT_SECONDS = 90
"""The longest that a launch waits for a mirror that shows no sign of life."""
QUIET_SECONDS = 3
PROGRESS = "progress: "


@contextmanager
def mirroring(results: Results, sweep_name: str) -> Iterator[subprocess.Popen[str]]:
    """Mirror the results folder, this sweep first, for as long as the block lasts."""
    log_file = results.log_file("mlflow")
    log_file.parent.mkdir(parents=True, exist_ok=True)
    # -P keeps the working folder off the path: a user's `datasets` or `mlflow.py` may lie there.
    command = [sys.executable, "-P", "-m", f"{__package__}.follow", str(results.root), sweep_name]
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
    listener = threading.Thread(target=_listen, args=(process, alive), daemon=True)
    listener.start()
    try:
        yield process
    finally:
        try:
            _finish(process, listener, alive)
        finally:
            process.kill()
        if process.wait():
            log.warning("MLflow is not up to date; the next launch or `shiftsweep ui` fills it in. See %s", log_file)


def _listen(process: subprocess.Popen[str], alive: threading.Event) -> None:
    assert process.stdout is not None
    for line in process.stdout:
        alive.set()
        if line.startswith(PROGRESS):
            log.info("%s", line.removeprefix(PROGRESS).rstrip())
        elif line.strip():
            log.warning("%s", line.rstrip())


def _finish(process: subprocess.Popen[str], listener: threading.Thread, alive: threading.Event) -> None:
    assert process.stdin is not None
    # The mirror may have died already.
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"\n")
    process.stdin.close()
    listener.join(QUIET_SECONDS)
    if listener.is_alive():
        log.info("Bringing MLflow up to date. Ctrl-C leaves that to the next launch or `shiftsweep ui`.")
    alive.set()
    while alive.is_set() and listener.is_alive():
        alive.clear()
        listener.join(TIMEOUT_SECONDS)
    if not listener.is_alive():
        process.wait()
