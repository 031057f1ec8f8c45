"""Which example each of a run's saved logits belongs to. Without ids, only the order of its labels can tell."""

import hashlib

import numpy as np

from ...datasets.core.errors import InputError
from ...datasets.core.names import plain_name
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .migration import recovered_ids
from .run_data import DataAtHand
from .runs import Ids, ScoredRun, saved_ids

MIN_CHANGES = 10
"""From one class to another, beyond those of rows that are sorted by class."""


class NoIds(ResultsError):
    def __init__(self, run: ScoredRun, cause: str) -> None:
        super().__init__(f"run {run.key} has no ids: {cause}.")
        self.cause = cause


def read_ids(results: Results, run: ScoredRun, data: DataAtHand | None = None) -> Ids:
    """Row for row with `read_logits`, at any of the run's steps. Raises NoIds."""
    if saved := saved_ids(results, run):
        return saved
    if not run.spec:
        raise NoIds(run, "it was imported without them")
    try:
        return recovered_ids(results, run, data or DataAtHand())
    except InputError as error:
        raise NoIds(run, str(error)) from None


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
