"""The mirror's process. It follows the results folder until its standard input closes, then makes a last pass.

That also happens when the launch is killed, so runs do not stay RUNNING. Each line that it prints shows that it is
alive, and one with text is a warning for the user, or after PROGRESS a count.
"""

import os
import sys
import threading
import time
import traceback
from contextlib import suppress

from ...trainables.store.results import Results
from ..process.collector import collecting_rarely
from .addresses import error_text, tracking_uri
from .mirror import Mirror
from .mirror_process import PROGRESS

FOLLOW_SECONDS = 2
RETRY_SECONDS = 15
DYING_SECONDS = 10


def _wait_for_locks(results: Results) -> None:
    """A killed launch closes its pipe before its runs' locks are free, and until then they read as running."""
    # Not for ever, since some may be another launch's.
    deadline, held = time.monotonic() + DYING_SECONDS, list(results.started_keys())
    while (held := list(filter(results.is_locked, held))) and time.monotonic() < deadline:
        time.sleep(0.1)


@collecting_rarely()
def _follow(root: str, sweep_name: str) -> int:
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
                mirror.forget_own_scores()
            mirror.sync()
            failing = False
        except Exception as error:
            traceback.print_exc()
            if not failing:
                say(f"MLflow cannot be written, which does not affect training: {error_text(error)}")
            # What was half written is found again by reading the store anew.
            mirror, failing = None, True
        if last:
            return int(failing)
        # A large table is read less often, so that it takes at most a tenth of a core from training.
        closed.wait(max(FOLLOW_SECONDS, 9 * mirror.table_seconds) if mirror else RETRY_SECONDS)


if __name__ == "__main__":
    # The launch waits for this process, and a normal exit spends a second on unloading MLflow.
    os._exit(_follow(*sys.argv[1:]))
