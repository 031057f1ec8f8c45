"""T3A: a linear head is replaced by the mean features of each class's most confident test inputs."""

from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...datasets.core.errors import InputError
from ..models import Network
from ..models.small import OneLogit
from .base import Adapter, Stream, entropy


class T3A(Adapter):
    """Iwasawa and Matsuo 2021. It takes no gradient, and so also acts on frozen features and tables."""

    supports: Annotated[int, Field(ge=1)] | Literal["all"] = 100
    """How many inputs each class keeps: those of the lowest entropy."""

    def adapt(self, network: Network, stream: Stream) -> Iterator[Tensor]:
        head = network.requires_grad_(False).head
        if not isinstance(head, nn.Linear):
            raise InputError(f"it replaces a linear head, and this network's is a {type(head).__name__}")
        rows = torch.cat([-head.weight, head.weight]) / 2 if isinstance(head, OneLogit) else head.weight
        templates = _Templates(rows, None if self.supports == "all" else self.supports)
        templates.add(rows, head(rows))
        for inputs in stream:
            logits, features = network(inputs)
            if features.shape[1:] != rows.shape[1:] or not torch.allclose(head(features), logits, atol=1e-4):
                raise InputError("it replaces the head, but this network's logits are not its head's on its features")
            templates.add(features, logits)
            yield features @ templates.weight.T
        network.head = nn.Linear(rows.shape[1], len(rows), bias=False)
        network.head.weight = nn.Parameter(templates.weight)


class _Templates:
    def __init__(self, like: Tensor, limit: int | None) -> None:
        self._sums, self._limit = torch.zeros_like(like), limit
        self._supports = [(like[:0], like[:0, 0])] * len(like)
        """For each class, its features of unit length and their entropies."""

    @property
    def weight(self) -> Tensor:
        return normalize(self._sums)

    def add(self, features: Tensor, logits: Tensor) -> None:
        features, classes, entropies = normalize(features), logits.argmax(dim=1), entropy(logits)
        for number in classes.unique().tolist():
            own = classes == number
            if self._limit is None:
                self._sums[number] += features[own].sum(dim=0)
                continue
            earlier, their_entropies = self._supports[number]
            lowest, places = torch.cat([their_entropies, entropies[own]]).sort(stable=True)
            kept = torch.cat([earlier, features[own]])[places[: self._limit]]
            self._supports[number], self._sums[number] = (kept, lowest[: self._limit]), kept.sum(dim=0)
