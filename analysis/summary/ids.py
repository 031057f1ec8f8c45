"""Which example each of a run's saved logits belongs to.

A run from before ids were saved gets them from its data. That data must have the run's identity, and its split must
give every stored label in the stored order. Otherwise the run has no ids, and only the order of its labels can tell.
"""

import hashlib
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...datasets.core.errors import InputError
from ...datasets.core.names import plain_name
from ...datasets.core.options import digest
from ...trainables.metrics import by_environment
from ...trainables.store.files import ResultsError, write_atomically
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from .runs import ScoredRun, has_logits, read_labels

if TYPE_CHECKING:
    from ...datasets.at_hand import Described, Opener
    from ...datasets.storage.folders import Folders

Ids = dict[str, dict[str, np.ndarray]]
"""Split, then environment, then each example's id (n,): paths as text, or row numbers."""
MIN_CHANGES = 10
"""From one class to another, beyond those of rows that are sorted by class."""


class NoIds(ResultsError):
    def __init__(self, run: ScoredRun, cause: str) -> None:
        super().__init__(f"run {run.key} has no ids: {cause}.")
        self.cause = cause


class DataAtHand:
    """The data of stored runs, each looked for once. `datasets` is imported late, since most tables need none."""

    def __init__(self, data_dir: str | Path | None = None) -> None:
        self._data_dir = data_dir
        self._found: dict[str, list[Opener] | InputError] = {}

    @property
    def folders(self) -> "Folders":
        _require_posix()
        from ...datasets.storage.folders import Folders

        return Folders.choose(self._data_dir)

    def openers(self, described: "Described", train_envs: Sequence[str], test_envs: Sequence[str]) -> "list[Opener]":
        """Raises InputError, with a clause that says why there is none."""
        from ...datasets.at_hand import NotAtHand, open_at_hand

        if (name := digest([described, train_envs, test_envs])) not in self._found:
            try:
                self._found[name] = open_at_hand(described, self.folders, train_envs, test_envs)
            except NotAtHand as error:
                self._found[name] = error
        if isinstance(found := self._found[name], InputError):
            raise found
        return found


def dataset_of(run: ScoredRun) -> "Described":
    """Raises InputError where no data can be opened."""
    _require_posix()
    from ...datasets.at_hand import Described

    assert run.spec
    stored, finds_copies = run.spec.dataset, not run.copies or run.copies.separated
    identity = run.spec.data_identity
    return Described(stored.class_name, not stored.sources, stored.version, stored.options, identity, finds_copies)


def _require_posix() -> None:
    if sys.platform == "win32":
        raise InputError("reading it needs Linux or macOS")


def read_ids(results: Results, run: ScoredRun, data: DataAtHand | None = None) -> Ids:
    """Row for row with `read_logits`, at any of the run's steps. Raises NoIds."""
    return _stored(results, run) or _recovered(results, run, data or DataAtHand())


def keep_ids(results: Results, runs: Iterable[ScoredRun], data: DataAtHand) -> None:
    """Store the ids that had to come from the data, so that a copy of the folder has them without it."""
    for run in runs:
        if not has_logits(results, run) or _stored(results, run):
            continue
        with suppress(NoIds):
            found = _recovered(results, run, data)
            arrays: dict[str, Any] = {
                f"{split}/{env}/ids": found[split][env] for split in found for env in found[split]
            }
            np.savez_compressed(buffer := io.BytesIO(), finished=run.finished_at, **arrays)
            write_atomically(results.run_file(run.key, RunFile.IDS), buffer.getvalue())


def _stored(results: Results, run: ScoredRun) -> Ids | None:
    arrays = results.predictions(run.key, ending="/ids") if results.has(run.key, RunFile.PREDICTIONS) else {}
    if not arrays and results.has(run.key, RunFile.IDS):
        kept = results.predictions(run.key, RunFile.IDS)
        # A key that was trained again may have other rows.
        arrays = kept if kept["finished"] == run.finished_at else {}
    if not arrays:
        return None
    splits = by_environment(run.scores)
    return {split: {env: arrays[f"{split}/{env}/ids"] for env in envs} for split, envs in splits.items()}


def _recovered(results: Results, run: ScoredRun, at_hand: DataAtHand) -> Ids:
    if not (spec := run.spec):
        raise NoIds(run, "it was imported without them")
    labels = read_labels(results, run)
    try:
        openers = at_hand.openers(dataset_of(run), spec.train_envs, spec.test_envs + spec.valid_envs)
    except InputError as error:
        raise NoIds(run, f"it is from before ids were saved, so they must come from its data, but {error}") from None
    from .resplit import splits_again

    for data in (opener(run.seed) for opener in openers):
        if splits := splits_again(data, run, labels):
            return {name: {env: data.ids_of(splits[name][env].rows) for env in envs} for name, envs in labels.items()}
    raise NoIds(run, "it is from before ids were saved, and its data does not give its stored labels in their order")


def id_texts(ids: np.ndarray) -> list[str]:
    """In the form in which the ids of different runs are compared."""
    return [plain_name(str(each)) for each in ids.tolist()]


def mixes_classes(labels: np.ndarray) -> bool:
    """Other examples would hardly have these labels (n,) in this order, as they would if sorted by class."""
    return int((labels[1:] != labels[:-1]).sum()) >= len(set(labels.tolist())) - 1 + MIN_CHANGES


def order_digest(names: np.ndarray) -> str:
    """Of each row's class name (n,)."""
    return hashlib.sha256(repr(names.tolist()).encode()).hexdigest()


def telling_orders(names: np.ndarray, ids: np.ndarray | None) -> dict[str, np.ndarray]:
    """By its digest, each order of the rows (n,) in which a file without ids may have them, if it mixes the classes."""
    orders = [np.arange(len(names)), *([] if ids is None else [ids.argsort(kind="stable")])]
    return {order_digest(names[rows]): rows for rows in orders if mixes_classes(names[rows])}


def only_counts_rows(ids: np.ndarray) -> bool:
    """They run from 0 or 1 without a gap, as the numbers of any other examples might."""
    return ids.dtype.kind in "iu" and ids.min() in (0, 1) and np.ptp(ids) == len(ids) - 1
