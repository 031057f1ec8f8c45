"""A split's examples, divided as its scores are."""

from collections.abc import Iterator

import numpy as np

from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.groups import Pair, by_attribute, group_name
from .runs import ScoredRun


def divided(
    environments: dict[str, Pair], attributes: list[np.ndarray] | None, run: ScoredRun
) -> Iterator[tuple[Parts, str, np.ndarray]]:
    """From each environment's rows and labels, the rows of each environment, attribute and group."""
    yield from ((Parts.ENVIRONMENTS, env, rows) for env, (rows, _) in environments.items())
    pooled = by_attribute(list(environments.values()), attributes, run.attributes) if attributes else ()
    for attribute, (rows, labels) in pooled:
        yield Parts.ATTRIBUTES, attribute, rows
        for label in np.unique(labels).tolist():
            yield Parts.GROUPS, group_name(run.classes[label], attribute), rows[labels == label]
