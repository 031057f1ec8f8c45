"""Scores of groups and of attributes, pooled over a split's environments."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...datasets.core.names import groups_in, groups_overlap
from .blocks import Join, in_memory, row_blocks
from .definitions import Values
from .scores import PER_EXAMPLE, outcomes_of

Pair = tuple[np.ndarray, np.ndarray]
"""Two arrays with a row for each example, such as logits and labels."""


def group_name(class_name: str, attribute: str) -> str:
    return f"{class_name} × {attribute}"


def by_attribute(
    environments: Sequence[Pair], attributes: Sequence[np.ndarray], names: Sequence[str], join: Join = in_memory
) -> Iterator[tuple[str, Pair]]:
    """The examples of each attribute that has any. `attributes` has an array of numbers for each environment."""
    members: dict[str, list[int]] = {}
    for number in np.unique(np.concatenate(attributes)).tolist():
        for name in groups_in(names[number]):
            members.setdefault(name, []).append(number)
    for name in sorted(members) if groups_overlap(names) else members:
        masks = [np.isin(each, members[name]) for each in attributes]
        first, second = (join(_masked([pair[side] for pair in environments], masks)) for side in (0, 1))
        yield name, (first, second)


def _masked(arrays: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    for array, mask in zip(arrays, masks, strict=True):
        yield from (array[rows][mask[rows]] for rows in row_blocks(array))


def score_classes(logits: np.ndarray, labels: np.ndarray) -> dict[int, Values]:
    """For each class in `labels`: `n`, and the metrics that are means over examples."""
    outcomes = outcomes_of(logits, labels)
    sums = {name: np.bincount(labels, weights=terms(outcomes, labels)).tolist() for name, terms in PER_EXAMPLE.items()}
    return {
        label: {"n": n} | {name: sums[name][label] / n for name in sums}
        for label, n in enumerate(np.bincount(labels).tolist())
        if n
    }
