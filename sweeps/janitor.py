"""Clears away a launch's Ray processes and scratch folder once the launch is gone, even if it was killed.

The kernel ends only the daemons that the launch started itself. Their workers and agents, if they are
still starting, go on calling the dead daemons until Ray's retries run out.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def cleared_afterwards(scratch: Path) -> Iterator[None]:
    # Run by path, because importing the package would take seconds.
    command = [sys.executable, "-I", "-S", __file__, str(scratch)]
    janitor = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
    try:
        yield
    finally:
        janitor.communicate(b"\n")


def _kill_residents(scratch: str) -> bool:
    """A private Ray starts with the scratch folder as its home, which tells its processes from all others."""
    mark, found = os.fsencode(f"HOME={scratch}"), False
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)
                found = True
    return found


def _clear(scratch: str) -> None:
    os.read(0, 1)
    # A daemon may start one more worker between a look and its own end.
    for _ in range(50):
        if not _kill_residents(scratch):
            break
        time.sleep(0.1)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _clear(sys.argv[1])
