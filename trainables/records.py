"""The results folder: its layout, and how its files are read and written. No torch."""

import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

FORMAT = 1
Json = dict[str, Any]

RECORD, HISTORY, PREDICTIONS, WEIGHTS = "record.json", "history.json", "predictions.npz", "weights.pt"
MILESTONES, KEPT_SCORES = "milestones.npz", "kept_scores.json"
PROGRESS, CHECKPOINT = "progress.json", "checkpoint.pt"
FINISHED = ("threshold", "step_limit", "diverged")


class ResultsError(Exception):
    """A results folder does not hold what was asked for. Shown without a traceback."""


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Readers see the old file or the new one, also after a crash. `durable` extends that to a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def json_bytes(content: Json) -> bytes:
    return json.dumps({"format": FORMAT} | content, allow_nan=False).encode() + b"\n"


def read_json(path: Path) -> Json | None:
    """The file's content, or None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise ResultsError(f"{path} is damaged. Restore it from a copy, or delete it to have it made again.") from None
    if version > FORMAT:
        raise ResultsError(f"{path} has format {version}, and this shiftsweep reads up to {FORMAT}. Upgrade it.")
    return content


@dataclass(frozen=True)
class RunState:
    state: str
    """One of FINISHED, or `pending`, `running`, `interrupted`, `pruned` or `failed`."""
    step: int
    content: Json
    """The record of a finished run, else its progress file."""

    @property
    def finished(self) -> bool:
        return self.state in FINISHED


class Results:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()

    def run_folder(self, key: str) -> Path:
        if not (key.isascii() and key.isalnum()):
            raise ResultsError(f"{key!r} is not a run key")
        return self.root / "runs" / key

    def lock(self, name: str) -> FileLock:
        """The system releases it when its holder dies, so a crash leaves no stale lock."""
        return FileLock(self.root / "locks" / f"{name}.lock", thread_local=False)

    def record(self, key: str) -> Json | None:
        return read_json(self.run_folder(key) / RECORD)

    def state(self, key: str) -> RunState:
        if record := self.record(key):
            return RunState(record["outcome"], record["step"], record)
        try:
            progress = read_json(self.run_folder(key) / PROGRESS)
        except ResultsError:
            progress = None
        state = progress["state"] if progress else "pending"
        if state == "running" and not self.held(key):
            state = "interrupted"
        # The run may have ended since the first look.
        if state in ("pending", "interrupted") and (record := self.record(key)):
            return RunState(record["outcome"], record["step"], record)
        return RunState(state, progress["step"] if progress else 0, progress or {})

    def held(self, name: str) -> bool:
        """Whether a living process holds that lock."""
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def history(self, key: str) -> list[Json]:
        return (read_json(self.run_folder(key) / HISTORY) or {}).get("points", [])

    def predictions(self, key: str, name: str = PREDICTIONS) -> dict[str, np.ndarray]:
        path = self.run_folder(key) / name
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        except FileNotFoundError:
            raise ResultsError(f"this needs the saved logits, but {path} is missing") from None
        except Exception as error:
            raise ResultsError(f"{path} is damaged: {error}") from None

    def launches(self, name: str | None = None) -> list[Json]:
        """What each launch planned, oldest first."""
        found = [read_json(path) for path in (self.root / "launches").glob("[!.]*.json")]
        launches = [launch for launch in found if launch and name in (None, launch["name"])]
        return sorted(launches, key=lambda launch: launch["launched"])
