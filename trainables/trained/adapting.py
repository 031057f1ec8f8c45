"""Test-time adaptation of a loaded model to new examples."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...datasets.base import Examples
from ...datasets.core.errors import InputError
from ...datasets.core.streams import stream_seed
from ..adaptation import Adapter
from ..adaptation.base import Source
from ..adaptation.running import Adapting
from ..metrics.groups import Pair
from ..store.records import Record
from ..training.evaluation import Evaluator

log = logging.getLogger("shiftsweep")


@dataclass(frozen=True)
class NewStreams:
    adapter: Adapter
    record: Record
    validation: Callable[[], list[Pair]]
    """The unadapted network's saved logits, with their labels."""
    is_frozen: bool

    def logits(self, evaluator: Evaluator, parts: Sequence[Examples]) -> list[np.ndarray]:
        """Of each part. Each is a stream of its own, unless the method has `reset: false`."""
        if (fewest := min(map(len, parts))) < self.adapter.batch_size:
            log.warning(
                "This method adapts to batches of %d examples, and got only %d. What Tent and its like learn from "
                "a batch helps only later ones, so lower `batch_size`.",
                self.adapter.batch_size,
                fewest,
            )
        method = Adapting(self.adapter, evaluator, len(self.record.classes), self.is_frozen)
        seed = stream_seed(self.record.spec.seed, "adaptation", "new")
        groups = [[part] for part in parts] if self.adapter.reset else [list(parts)]
        streams = (method.stream(group, seed, Source(None, self.validation)) for group in groups)
        try:
            return [logits for stream in streams for logits in method.logits(stream)]
        except InputError as error:
            raise InputError(f"{type(self.adapter).__name__} cannot adapt this run: {error}") from None
