"""Runs on the head for `--cluster`: starts a sweep that outlives the SSH session, and reports its state.

It works in the sweep's folder there, takes one JSON request on stdin and prints one reply.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...datasets.storage.folders import Folders
from ...trainables.store.files import write_atomically
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results

REPLY = "shiftsweep-reply:"
"""Comes before the head's reply, since a login shell may print anything first."""
RESULTS = "results"
FILES = "files"
"""The user's files, each under its whole path on the laptop."""
INBOX = "inbox"
"""Laid out like a results folder, with what the laptop had already."""
INBOX_WEIGHTS = f"{INBOX}/weights"
LOG, STATE = Path("output.log"), Path("state.json")
DRIVER_LOCK = "driver"
results = Results(RESULTS)


class HeadState(BaseModel):
    running: bool = False
    identity: str | None = None
    """Of the last launch there: a hash of all that would make it another launch."""
    pid: int | None = None
    exit: int | None = None
    text: str = ""
    """For `poll`: the launch's new lines of output."""
    offset: int = 0
    """For `poll`: where those lines end."""
    finished: set[str] = set()
    """For `survey`: the keys of the finished runs."""
    checkpoints: dict[str, int] = {}
    """For `survey`: the step of each run's checkpoint."""


def state(**more: Any) -> HeadState:
    # The lock first: it is released only after the exit status is written.
    running = results.is_locked(DRIVER_LOCK)
    return HeadState(**json.loads(STATE.read_bytes()) if STATE.exists() else {}, running=running, **more)


def poll(offset: int) -> HeadState:
    # The state first, so that the output of a launch that has ended is complete.
    now = state()
    text = LOG.read_bytes()[offset:] if LOG.exists() else b""
    whole_lines = text[: text.rfind(b"\n") + 1]
    return now.model_copy(update={"text": whole_lines.decode(errors="replace"), "offset": offset + len(whole_lines)})


def survey() -> HeadState:
    keys = results.started_keys()
    finished = {key for key in keys if results.record(key)}
    return state(finished=finished, checkpoints={key: results.checkpoint_step(key) for key in keys})


def stop() -> HeadState:
    if (now := state()).running and now.pid:
        with suppress(ProcessLookupError):
            os.kill(now.pid, signal.SIGTERM)
    while state().running:
        time.sleep(0.5)
    return state()


def start(arguments: list[str], identity: str, environment: dict[str, str]) -> HeadState:
    with results.lock("starting"):
        if not state().running:
            _unpack_inbox()
            STATE.unlink(missing_ok=True)
            with LOG.open("wb") as log:
                supervisor = subprocess.Popen(
                    [sys.executable, "-P", "-m", __spec__.name, identity, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | environment,
                    start_new_session=True,
                )
            while not STATE.exists() and supervisor.poll() is None:
                time.sleep(0.05)
    return state()


def _unpack_inbox() -> None:
    """What the laptop had already: runs, their code, the journals of searches, and pretrained weights."""
    inbox = Results(INBOX)
    for entry in Path(INBOX_WEIGHTS).glob("*"):
        Folders.choose().entry(entry.name, lambda folder, sent=entry: _move_files(sent, folder))  # type: ignore[misc]
    for folder in inbox.runs_folder.glob("*"):
        if not results.record(folder.name):
            _move_files(folder, results.run_folder(folder.name))
    for journal in inbox.searches_folder.glob("*"):
        if not (own := results.searches_folder / journal.name).exists():
            write_atomically(own, journal.read_bytes())
    for copy in filter(Path.is_file, inbox.code_folder.rglob("*")):
        write_atomically(results.root / copy.relative_to(inbox.root), copy.read_bytes())
    shutil.rmtree(INBOX, ignore_errors=True)


def _move_files(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    # The record goes last: once it exists, the run is whole.
    for path in sorted(source.iterdir(), key=lambda path: path.name == RunFile.RECORD):
        shutil.move(path, target / path.name)


def supervise(identity: str, *arguments: str) -> None:
    with results.lock(DRIVER_LOCK):
        command = [sys.executable, "-P", "-m", "shiftsweep.sweeps", "run", *arguments]
        # The laptop prints the table itself, from the results that it fetches.
        driver = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        known = {"identity": identity, "pid": driver.pid}
        write_atomically(STATE, json.dumps(known).encode())
        write_atomically(STATE, json.dumps(known | {"exit": driver.wait()}).encode())


if __name__ == "__main__":
    if sys.argv[1:]:
        supervise(*sys.argv[1:])
    else:
        request = json.load(sys.stdin)
        actions: dict[str, Any] = {action.__name__: action for action in (poll, survey, stop, start)}
        print(REPLY + actions[request.pop("action")](**request).model_dump_json())
