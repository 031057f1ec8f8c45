"""What a method of test-time adaptation is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor

from ...datasets.base import Examples
from ...datasets.core.options import Component
from ...datasets.core.streams import stream
from ...datasets.loading.splits import without_labels
from ..metrics.groups import Pair
from ..models import Network


class Adapter(Component):
    """Extend it and define `adapt`. Its typed fields are its options in the sweep file, and can be swept."""

    batch_size: int = Field(64, ge=1, le=10**6)
    """Inputs that arrive at a time. A remainder of less than half a batch joins the batch before."""
    reset: bool = True
    """Start from the trained network for each environment. With false, a split's environments follow one another."""

    @abstractmethod
    def adapt(self, network: Network, stream: "Stream") -> Iterator[Tensor] | None:
        """Change `network`, a copy in evaluation mode. Raise InputError if the method cannot act on it.

        A method that predicts as it goes yields the logits of each batch of `stream`. One that yields nothing is
        scored with the network as it leaves it.
        """


@dataclass
class Source:
    """What a method may know of the source data. All streams of a run share it."""

    inputs: "Stream | None"
    """Those of `id_valid`, or failing that of `id_train`. None for a loaded model, which has no source data."""
    score_validation: Callable[[], list[Pair]]
    memo: dict[str, Any] = field(default_factory=dict)
    """For what a method computes from the source alone, and so need not compute for each stream."""
    labels_were_read: bool = False
    """By any stream so far, since `memo` may carry what was learned from them to the next."""

    @property
    def validation(self) -> list[Pair]:
        """The trained network's logits and the labels, for each environment of `id_valid`."""
        self.labels_were_read = True
        return self.score_validation()


@dataclass
class Stream:
    """Inputs without labels, in batches and in a random order. Iterating gives the same batches each time."""

    parts: Sequence[Examples]
    """The environments. No batch mixes two."""
    load: Callable[[Examples], Tensor]
    batch_size: int
    classes: int
    seed: int
    source: Source = field(default_factory=lambda: Source(None, list))
    of_features: bool = False
    """The inputs are a frozen backbone's features, and the network is only what was trained on them."""
    kept: int | None = None
    """A method that learns only from some inputs counts them here, so that a run can say if it learned from none."""

    def __post_init__(self) -> None:
        self.parts = list(map(without_labels, self.parts))

    @property
    def size(self) -> int:
        """How many inputs it has."""
        return sum(map(len, self.parts))

    @property
    def batch_sizes(self) -> list[int]:
        return [len(numbers) for numbers, _ in self._batches]

    def __len__(self) -> int:
        """How many batches it has."""
        return len(self._batches)

    def __iter__(self) -> Iterator[Tensor]:
        return (self.load(examples) for _, examples in self._batches)

    def reshuffled(self, epoch: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Other batches for each `epoch`. With each come its inputs' places in the order of plain iteration."""
        place = self.order.argsort()
        return ((place[numbers], self.load(examples)) for numbers, examples in self._draw("epoch", epoch))

    @cached_property
    def order(self) -> np.ndarray:
        """For each input as it arrives, its number in the joined `parts`."""
        return np.concatenate([numbers for numbers, _ in self._batches])

    @cached_property
    def _batches(self) -> list[tuple[np.ndarray, Examples]]:
        return list(self._draw("arrival"))

    def _draw(self, *purpose: str | int) -> Iterator[tuple[np.ndarray, Examples]]:
        # Data is often stored class by class, and a batch of one class would give its label away.
        random, first = stream(self.seed, *purpose), 0
        for part in self.parts:
            order = part.content_order[random.permutation(len(part))]
            starts = range(0, max(1, len(part) - (self.batch_size - 1) // 2), self.batch_size)
            for start, end in pairwise([*starts, len(part)]):
                yield first + order[start:end], part.take(order[start:end])
            first += len(part)


def entropy(logits: Tensor) -> Tensor:
    """Of each row's softmax, in nats."""
    return -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)
