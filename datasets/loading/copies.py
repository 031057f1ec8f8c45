"""Knowing examples by their content.

A duplicate that is both trained on and scored would inflate the score, and a row's place in a file must change no
split, batch or draw.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base import Data, Examples, Splits
from ..core.options import digest
from .splits import Roles, assigned, clusters_of, leaks, official_splits

COPIES_FILE = "copies.npy"
MAX_CHANCE_MATCHES = 0.01
"""Equal rows of numbers count as copies only if fewer matches than this are expected by chance."""
FEW_PAIRS = 4
"""So few are kept together without a test or a question, since that costs next to nothing."""
MAX_COLUMNS_COMPARED = 256
MAX_LABEL_DISAGREEMENT = 0.05
MAX_TESTED_SHARE = 0.1
"""Above either share, equal rows may be different examples, so the user is asked."""
CONTENTS_FILE = "contents.npy"


def fingerprint(values: np.ndarray) -> bytes:
    """Equal for rows whose decoded values are."""
    return hashlib.sha256(values.tobytes()).hexdigest()[:20].encode()


class Copies(NamedTuple):
    """The copies among one run's training environments."""

    repeated: int
    """How many examples repeat another training example."""
    tested: int
    """How many are also in a later split, such as a test environment."""
    digest: str | None
    """Identifies which examples those are. It is part of the run's key, and None if the split ignores them."""
    of_units: int = 0
    """How many more are left out because their unit is in a later split."""


def write_copies(entry: Path, fingerprints: list[bytes], numbers: np.ndarray | None = None) -> None:
    """If any row repeats, save `Data.first_copy`.

    For inputs that are not images, pass them as `numbers`, so that rows that are equal by chance do not count.
    """
    first_rows: dict[bytes, int] = {}
    first_copy = np.array([first_rows.setdefault(each, row) for row, each in enumerate(fingerprints)])
    rows = np.arange(len(fingerprints))
    if numbers is not None and (first_copy != rows).any():
        numbers, repeats = numbers.reshape(len(rows), -1), np.bincount(first_copy, minlength=len(rows))
        is_rare = _rare_rows(numbers, repeats)
        if _as_common_as_near_misses(numbers, repeats, is_rare):
            return
        first_copy = np.where(is_rare[first_copy], first_copy, rows)
    if (first_copy != rows).any():
        np.save(entry / COPIES_FILE, first_copy)


def _rare_rows(numbers: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """A mask of the first copies that would hardly repeat if the columns were independent. A few categories would."""
    rows = np.flatnonzero(repeats)
    expected, is_rare = np.full(len(rows), float(len(numbers))), repeats > 0
    for column in numbers.T:
        if not len(rows):
            break
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        # Leave out the row's own copies, which would make its values look common.
        expected = expected * (counts[value[rows]] - repeats[rows]) / np.maximum(1, len(numbers) - repeats[rows])
        rows, expected = rows[expected >= MAX_CHANCE_MATCHES], expected[expected >= MAX_CHANCE_MATCHES]
    is_rare[rows] = False
    return is_rare


def _as_common_as_near_misses(numbers: np.ndarray, repeats: np.ndarray, is_rare: np.ndarray) -> bool:
    """Whether rare rows have a copy no more often than a row that differs by one step of the finest column.

    A weight that only two rows have says nothing of its chance, but the weights next to it do.
    """
    from scipy.special import bdtrc

    if (equal := int(repeats * (repeats - 1) // 2 @ is_rare)) <= FEW_PAIRS:
        return False
    rows, sample = np.flatnonzero(repeats), numbers[:: max(1, len(numbers) // 1000), :MAX_COLUMNS_COMPARED]
    finest = int(np.argmax([len(np.unique(column)) for column in sample.T]))
    step, alike = np.nanmin(np.diff(np.unique(numbers[:, finest])), initial=np.inf), np.zeros(len(rows), np.int64)
    for position in (position for position in range(numbers.shape[1]) if position != finest):
        values = np.unique(numbers[rows, position], return_inverse=True)[1]
        _, alike, sizes = np.unique(alike * len(rows) + values, return_inverse=True, return_counts=True)
        rows, alike = rows[sizes[alike] > 1], np.unique(alike[sizes[alike] > 1], return_inverse=True)[1]
        if not len(rows):
            return False
    order = np.lexsort([numbers[rows, finest], alike])
    rows, alike = rows[order], alike[order]
    is_near = (np.diff(alike) == 0) & (np.diff(numbers[rows, finest]) < 1.5 * step)
    rare_ends = is_rare[rows[1:]].astype(int) + is_rare[rows[:-1]]
    near = int(repeats[rows[1:]] * repeats[rows[:-1]] * rare_ends @ is_near) // 2
    # A row has two neighbours and one place of its own, so chance makes a third of these pairs equal. It is a
    # little more where the values are few, since those at the ends have one neighbour.
    return near >= equal and bdtrc(equal - 1, equal + near, 0.4) > MAX_CHANCE_MATCHES / 10


def count_copies(data: Data, roles: Roles) -> Copies | None:
    """None if no example of these environments is tied to another, as a copy or by its unit."""
    if (clusters := clusters_of(data)) is None:
        return None
    splits = assigned(data, roles)
    parts = [(split, name) for split in splits if split != "ood_test" for name in splits[split]]
    rows = np.concatenate([splits[split][name].rows for split, name in parts])

    def left_out(clusters: np.ndarray) -> np.ndarray:
        masks = leaks(splits, clusters)
        return np.concatenate([masks[split][name] for split, name in parts])

    leaked = left_out(clusters)
    # Hash positions among these rows, not row numbers, which shift when a test environment changes.
    _, first_position, cluster = np.unique(clusters[rows[~leaked]], return_index=True, return_inverse=True)
    if len(cluster) == len(first_position) and not leaked.any():
        return None
    repeated = tested = 0
    if data.first_copy is not None:
        tested = int(left_out(data.first_copy).sum())
        repeated = len(cluster) - len(np.unique(data.first_copy[rows[~leaked]]))
    identity = digest([leaked.tolist(), first_position[cluster].tolist()])
    return Copies(repeated, tested, identity, of_units=int(leaked.sum()) - tested)


def doubt_about(copies: Copies, data: Data, train_envs: Sequence[str]) -> str | None:
    """A reason to think that equal rows are different examples, such as people who share a town's features."""
    examples = data.environments[train_envs[0]]
    if data.first_copy is None or examples.all_inputs.ndim > 2:
        return None
    repeats = np.flatnonzero(data.first_copy != np.arange(len(data.first_copy)))
    for unlabelled in data.unlabelled.values():
        repeats = repeats[~(np.isin(repeats, unlabelled.rows) | np.isin(data.first_copy[repeats], unlabelled.rows))]
    disagree = int((examples.all_labels[repeats] != examples.all_labels[data.first_copy[repeats]]).sum())
    if disagree > max(FEW_PAIRS, MAX_LABEL_DISAGREEMENT * len(repeats)):
        return f"{len(repeats):,} rows of inputs equal an earlier row, and {disagree:,} of them have another label"
    training = sum(len(data.environments[name]) for name in train_envs)
    if copies.tested > MAX_TESTED_SHARE * training:
        return f"{copies.tested:,} of {training:,} training rows have the inputs of a test row"
    return None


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
