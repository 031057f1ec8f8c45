"""Which training examples make up each step's batch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..base import Examples
from ..core.streams import stream
from ..storage.index import positions_of_each

SamplerName = Literal["per_environment", "pooled", "class_balanced", "group_balanced"]
MAX_STEPS_AHEAD, MAX_ROWS_AHEAD = 32, 2**13


class Part(NamedTuple):
    """The examples that one environment, one group or the whole pool gives to a batch."""

    number: int
    name: str
    """Names its random streams."""
    pieces: list[Examples]
    """One for each array of inputs that they come from."""

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


class Pool:
    """Examples to draw from, which may lie in several arrays."""

    def __init__(self, pieces: Iterable[Examples], by_class: bool = False) -> None:
        by_array: dict[tuple[int, int], list[Examples]] = {}
        for piece in pieces:
            by_array.setdefault((id(piece.all_inputs), id(piece.all_labels)), []).append(piece)
        self.pieces = [
            replace(same[0], rows=np.concatenate([each.rows for each in same])) if same[1:] else same[0]
            for same in by_array.values()
        ]
        self._starts = np.cumsum([0, *map(len, self.pieces)])
        self._by_class: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        if by_class:
            labels = np.concatenate([piece.labels for piece in self.pieces])
            counts = np.unique(labels, return_counts=True)[1]
            self._by_class = labels.argsort(kind="stable"), counts.cumsum() - counts, counts

    def __len__(self) -> int:
        return int(self._starts[-1])

    def draw(self, size: int, random: np.random.Generator) -> list[Examples]:
        """With replacement."""
        if self._by_class:
            order, starts, counts = self._by_class
            classes = random.integers(len(counts), size=size)
            positions = order[starts[classes] + random.integers(counts[classes])]
        else:
            positions = random.integers(len(self), size=size)
        if len(self.pieces) == 1:
            return [self.pieces[0].take(positions)]
        source = self._starts.searchsorted(positions, side="right") - 1
        return [self.pieces[each].take(positions[source == each] - self._starts[each]) for each in np.unique(source)]


class Sampler:
    """Under every sampler a batch has about `batch_size` examples for each environment of a step."""

    def __init__(
        self,
        environments: dict[str, Examples],
        batch_size: int | None,
        kind: SamplerName = "per_environment",
        envs_per_step: int | None = None,
    ) -> None:
        """A `batch_size` of None takes every example."""
        self.size, self.parts_per_step = batch_size, min(envs_per_step or len(environments), len(environments))
        total = batch_size and batch_size * self.parts_per_step
        if kind == "pooled":
            self.pools, self.size, self.parts_per_step = {"pooled": Pool(environments.values())}, total, 1
        elif kind == "group_balanced":
            self.pools = _groups(environments.values())
            self.parts_per_step = min(len(self.pools), total or len(self.pools))
            self.size = total and round(total / self.parts_per_step)
        else:
            self.pools = {name: Pool([examples], kind == "class_balanced") for name, examples in environments.items()}
        self._names = list(self.pools)
        self._steps_ahead = min(MAX_STEPS_AHEAD, 1 + MAX_ROWS_AHEAD // total) if total else 1
        self._drawn: dict[tuple[int, int], list[Part]] = {}

    @property
    def smallest_part(self) -> int:
        return self.size or min(map(len, self.pools.values()))

    @property
    def leaves_some_out(self) -> bool:
        """Whether a step has only some of the environments or groups."""
        return self.parts_per_step < len(self.pools)

    def draw(self, seed: int, step: int) -> list[Part]:
        """It depends on the seed and the step alone."""
        if (seed, step) not in self._drawn:
            # Many in a row take under half the time of one between two passes, which empty the processor's caches.
            self._drawn = {(seed, each): self._draw(seed, each) for each in range(step, step + self._steps_ahead)}
        return self._drawn[seed, step]

    def _draw(self, seed: int, step: int) -> list[Part]:
        numbers: Iterable[int] = range(len(self.pools))
        if self.leaves_some_out:
            random = stream(seed, "environments", step)
            numbers = sorted(random.choice(len(self.pools), self.parts_per_step, replace=False).tolist())
        parts = []
        for number in numbers:
            pool = self.pools[name := self._names[number]]
            pieces = pool.pieces if self.size is None else pool.draw(self.size, stream(seed, "batch", name, step))
            parts.append(Part(number, name, pieces))
        return parts


def _groups(environments: Iterable[Examples]) -> dict[str, Pool]:
    """Each class and attribute that occur together, across environments."""
    pieces: dict[tuple[int, int], list[Examples]] = {}
    for examples in Pool(environments).pieces:
        attributes = examples.attributes
        assert attributes is not None, "group_balanced is refused for data without groups"
        pairs, group = np.unique(np.column_stack([examples.labels, attributes]), axis=0, return_inverse=True)
        for (label, attribute), positions in zip(pairs.tolist(), positions_of_each(group.ravel()), strict=True):
            pieces.setdefault((label, attribute), []).append(examples.take(positions))
    return {f"group {label} {attribute}": Pool(pieces[label, attribute]) for label, attribute in sorted(pieces)}
