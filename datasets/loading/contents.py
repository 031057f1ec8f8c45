"""Naming a user's examples by their content, so that a row's place in a file changes no split, batch or draw."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base import Data, Examples, Splits
from .roles import official_splits

CONTENTS_FILE = "contents.npy"


def write_contents(entry: Path, hashes: Iterable[str | bytes]) -> None:
    """`hashes` has one in hex for each row's input."""
    np.save(entry / CONTENTS_FILE, np.fromiter((int(each[:15], 16) for each in hashes), np.int64))


def with_contents(data: Data, entry: Path) -> Data:
    if not (entry / CONTENTS_FILE).exists():
        return data
    contents = np.asarray(np.load(entry / CONTENTS_FILE, mmap_mode="r"))
    named = {name: replace(examples, all_contents=contents) for name, examples in data.environments.items()}
    return replace(data, environments=named)


def sorted_by_content(data: Data) -> Data:
    """Each environment's rows by their inputs. Only among equal inputs does anything else count, such as the label."""

    def ordered(examples: Examples) -> Examples:
        contents, keys = examples.contents, [examples.attributes, examples.labels]
        if data.official is not None:
            keys.insert(0, data.official[examples.rows])
        if data.units is not None:
            # A unit's number follows the file, so the sum of its inputs' hashes stands for it.
            _, unit = np.unique(data.units[examples.rows], return_inverse=True)
            np.add.at(sums := np.zeros(unit.max() + 1, np.int64), unit, contents + examples.labels)
            keys.insert(0, sums[unit])
        return examples.take(np.lexsort([*(key for key in keys if key is not None), contents]))

    return replace(data, environments={name: ordered(examples) for name, examples in data.environments.items()})


def file_orders(data: Data, splits: Splits) -> dict[tuple[str, str], np.ndarray]:
    """The positions that put back into the user's order each environment of a split that is not drawn at random."""
    whole = {"ood_valid", "ood_test", *official_splits(data, splits)} - {"id_train"}
    return {(split, name): each.rows.argsort() for split in whole for name, each in splits.get(split, {}).items()}
