"""The Tune trainable. A trial shares no disk with the driver: all it reads and writes passes the depot."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import ray
from ray import tune

from ..datasets.folders import Folders
from .depot import PIECE_BYTES, Depot
from .metrics import lookup
from .records import Json
from .trial import Job, attempt
from .user_code import sources_of


class Remote:
    """An actor's methods as plain calls."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments: ray.get(getattr(self.actor, name).remote(*arguments))


def pack(job: Job) -> bytes:
    """The user's files go in front, because the job cannot be unpickled before their classes exist."""
    spec = job.spec
    return pickle.dumps((sources_of(spec.dataset, spec.model, spec.algorithm), pickle.dumps(job)))


def unpack(packed: bytes) -> Job:
    sources, job = pickle.loads(packed)
    for source in sources:
        source.load()
    return pickle.loads(job)


def trainable(config: dict[str, Any], actor: Any, environment: dict[str, str], objective: str | None) -> None:
    """`objective` is the metric that an adaptive search wants to hear at every point."""
    os.environ.update(environment)
    depot = cast(Depot, Remote(actor))

    def tell_search(point: Json) -> None:
        assert objective is not None
        tune.report({"step": point["step"], "value": lookup(point["scores"], objective)})

    job = unpack(depot.job(config["run"]["key"]))
    attempt(job, depot, lambda entry: _local_copy(entry, depot), tell_search if objective else None)


def _local_copy(entry: Path, depot: Depot) -> Path:
    """An entry's name fixes its content, so one copy serves every trial on a node."""
    if entry.is_dir():
        return entry

    def fetch(folder: Path) -> None:
        for name, size in depot.entry_files(entry.name).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                for offset in range(0, size, PIECE_BYTES):
                    file.write(depot.entry_piece(entry.name, name, offset))

    return Folders.choose().entry(entry.name, fetch)
