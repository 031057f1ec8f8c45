"""What a user should know about their own data before anything trains on it."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .base import Data, read_origins
from .errors import InputError, listing

log = logging.getLogger("shiftsweep")
MOST_CLASSES_SHOWN = 100


def inspect_data(
    label: str, data: Data, entry: Path, splits: Iterable[tuple[tuple[str, ...], tuple[str, ...]]]
) -> None:
    """`splits` are the pairs of training and test environments in use."""
    if len(data.classes) < 2:
        raise InputError(f"{label} has only the class {data.classes[0]!r}; classification needs two or more")
    counts = {
        name: np.bincount(examples.labels, minlength=len(data.classes)) for name, examples in data.environments.items()
    }
    log.info("%s: examples by class and environment\n%s", label, _count_table(data.classes, counts))
    gaps = [
        f"{name} has no {', '.join(data.classes[number] for number in np.flatnonzero(row == 0)[:10])}"
        for name, row in counts.items()
        if not row.all()
    ]
    if gaps:
        log.warning(listing(f"{label}: classes are missing from some environments", gaps))
    origins = read_origins(entry)
    by_content = {
        name: {origins[row].fingerprint: origins[row].name for row in examples.rows[::-1]}
        for name, examples in data.environments.items()
    }
    pairs = {tuple(sorted((a, b))) for train, test in splits for a in train for b in test}
    shared = [
        f"{name} ({a}) = {by_content[b][content]} ({b})"
        for a, b in sorted(pairs)
        for content, name in by_content[a].items()
        if content in by_content[b]
    ]
    if shared:
        log.warning(listing(f"{label}: {len(shared):,} examples appear in both training and test", shared))


def _count_table(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    rows = [["", *counts]]
    rows += [
        [name, *(f"{row[number]:,}" for row in counts.values())]
        for number, name in enumerate(classes[:MOST_CLASSES_SHOWN])
    ]
    rows.append([f"all {len(classes)}", *(f"{row.sum():,}" for row in counts.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
