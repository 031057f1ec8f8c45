"""What the order of the labels says of rows that have no ids."""

import hashlib

import numpy as np

MIN_CHANGES = 10
"""From one class to another, beyond those of rows that are sorted by class."""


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
