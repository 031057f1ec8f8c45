"""Running a method on a copy of a network, for a derived run and for a loaded model alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...datasets.base import Examples
from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.loading.batches import scoring_batch
from ...datasets.storage.scratch import joined
from ..backend.devices import scoring_precision
from ..backend.isolation import reads_batch
from ..backend.process_state import remember_generators, seed_globals
from ..metrics.blocks import row_blocks
from ..metrics.zeros import EXCLUDED
from ..training.evaluation import Diverged, Evaluator
from .base import Adapter, Source, Stream
from .norm_layers import fix_batch_statistics


@dataclass(frozen=True)
class Adapting:
    adapter: Adapter
    evaluator: Evaluator
    """Of the trained network, which stays as it is."""
    classes: int
    of_features: bool
    """As in `Stream`."""

    def stream(self, parts: Sequence[Examples], seed: int, source: Source | None = None) -> Stream:
        def load(examples: Examples) -> Tensor:
            self.evaluator.heartbeat()
            return scoring_batch(examples, self.evaluator.engine.feed)

        source = source or Source(None, list)
        return Stream(parts, load, self.adapter.batch_size, self.classes, seed, source, self.of_features)

    def logits(self, stream: Stream, others: Sequence[Examples] | None = None) -> list[np.ndarray]:
        """Of each part of the stream. With `others`, of those, from the network as the stream has left it."""
        adapted = replace(self.evaluator, engine=self.evaluator.engine.with_copy_of_network())
        network, device = adapted.engine.network.eval(), adapted.engine.device
        if network.reads_batch or network.context_size:
            raise InputError("this network's predictions already depend on the other inputs of their batch")
        rewind = remember_generators(device)
        seed_globals(stream.seed, device)
        try:
            with torch.enable_grad(), scoring_precision():
                batches = self.adapter.model_copy(deep=True).adapt(network, stream)
                arrived = None if batches is None else joined(self._checked(batches, stream))
                if arrived is not None and not others:
                    return _by_part(arrived, stream)
                fix_batch_statistics(network, stream)
                if not is_built_in(type(self.adapter)):
                    self._check_own_method(adapted, stream, arrived, bool(others))
        finally:
            rewind()
        return [adapted.logits(examples) for examples in others or stream.parts]

    def _checked(self, batches: Iterator[Tensor], stream: Stream) -> Iterator[np.ndarray]:
        rule = "`adapt` must yield the logits of each batch of the stream, in order, or else return nothing"
        if not isinstance(batches, Iterator):
            raise InputError(f"{rule}, but it returned a {type(batches).__name__}")
        sizes = iter(stream.batch_sizes)
        for logits in batches:
            if not isinstance(logits, Tensor) or logits.shape != (next(sizes, None), self.classes):
                shape = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
                raise InputError(f"{rule}, but it yielded a {shape} where that batch does not fit")
            if not logits.isfinite().all():
                raise Diverged
            yield logits.detach().float().cpu().numpy()
        if next(sizes, None):
            raise InputError(f"{rule}, but it stopped before the last batch")

    def _check_own_method(self, adapted: Evaluator, stream: Stream, arrived: np.ndarray | None, apart: bool) -> None:
        """Of the network that it leaves. `apart` says that the scored inputs must not be learned from."""
        network, inputs = adapted.engine.network, next(iter(stream))
        network.is_built_in, network.reads_batch = False, len(inputs) > 3 and reads_batch(network, inputs)
        if apart and network.reads_batch:
            raise InputError(
                "it adapts to other inputs than the scored, so its network must score each input by itself"
            )
        if arrived is not None:
            with torch.no_grad():
                before, after = (each.engine.network.eval()(inputs)[0].cpu() for each in (self.evaluator, adapted))
            if before.equal(after) and not np.allclose(arrived[: len(inputs)], before, atol=1e-4):
                raise InputError(
                    "it adapts to other inputs than the scored, so it must change the network, and not only its outputs"
                )


def _by_part(arrived: np.ndarray, stream: Stream) -> list[np.ndarray]:
    places = stream.order.argsort()
    in_order = joined(arrived[places[rows]] for rows in row_blocks(arrived))
    each_part = zip(stream.parts, np.split(in_order, np.cumsum(list(map(len, stream.parts)))[:-1]), strict=True)
    return [
        own if part.possible_classes is None else np.where(part.possible_classes, own, EXCLUDED)
        for part, own in each_part
    ]
