"""What `load_model` returns."""

import logging
from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor, nn

from ...datasets.base import Examples
from ...datasets.core.errors import InputError
from ...datasets.loading.feed import Feed
from ...datasets.new_examples import Reader, Source, Unlabelled
from ...datasets.text.new_texts import given_tokens
from ..backend.devices import NO_GPU_OPTIONS
from ..backend.engine import Engine
from ..metrics.calibrators import Calibrator, TemperatureScaling
from ..models import Network
from ..store.records import Record
from ..training.evaluation import Diverged, Evaluator
from .adapting import NewStreams

log = logging.getLogger("shiftsweep")


class OnFrozenBackbone(Network):
    """Its `head` is the whole network that was trained on the features."""

    def __init__(self, backbone: nn.Module, trained: Network) -> None:
        super().__init__(backbone, trained)
        self.context_size = trained.context_size

    def outputs_from(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(features)

    def train(self, mode: bool = True) -> Self:
        super().train(mode).body.eval()
        return self


class TrainedModel(nn.Module):
    """A run's network at its reported step, in evaluation mode. Calling it on a batch of tensors gives the logits.

        model = load_model("3f2a")
        model.predict("photos/")                 # a DataFrame: id, prediction, confidence
        model(model.preprocess("photos/a.jpg"))  # logits, one for each of model.classes

    `preprocess`, `logits` and `predict` take paths, Pillow images, an array or a DataFrame, as suits the run's data.
    A tensor counts as already preprocessed.
    """

    def __init__(
        self,
        record: Record,
        network: Network,
        reader: Reader,
        calibrator: Calibrator | None,
        adaptation: NewStreams | None,
    ) -> None:
        super().__init__()
        self.record, self.key, self.classes = record, record.key, list(record.classes)
        self.network = network
        """From preprocessed inputs to the uncalibrated logits and the features. It includes any frozen backbone."""
        self.reader, self.calibrator, self.adaptation = reader, calibrator, adaptation
        network.reads_batch = record.reads_batch
        self.eval()

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one preprocessed example."""
        return self.reader.form.shape

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """What the dataset fitted on the training examples, such as a table's means."""
        return self.reader.fitted

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, inputs: Tensor) -> Tensor:
        """Gradients pass through a temperature, but through no other calibrator."""
        if self.adaptation:
            raise InputError("this model adapts to its inputs, so call `logits`. Its `network` is the unadapted one")
        logits = self.network(inputs)[0]
        if self.calibrator is None:
            return logits
        if isinstance(self.calibrator, TemperatureScaling):
            return logits / self.calibrator.temperature
        return torch.from_numpy(self.calibrator(logits.detach().cpu().numpy())).to(logits)

    def preprocess(self, source: Source | Tensor) -> Tensor:
        """All of its examples as one batch, on the model's device."""
        return torch.cat([Feed(self.device)(part.examples) for part in self._read(source)])

    def logits(self, source: Source | Tensor) -> np.ndarray:
        """Of shape (n, classes), computed batch by batch as the run's own were."""
        return np.concatenate([logits for _, logits in self._scored(source)])

    def predict(self, source: Source | Tensor, probabilities: bool = False) -> pd.DataFrame:
        """A row for each example: `id`, `prediction`, `confidence`, and with `probabilities` each `p:CLASS`."""
        parts, each_logits = zip(*self._scored(source), strict=True)
        ids, logits = [each for part in parts for each in part.ids], np.concatenate(each_logits)
        chances = softmax(logits.astype(np.float64), axis=1)
        names = np.array(self.classes, object)[logits.argmax(axis=1)]
        columns = {"id": ids, "prediction": names, "confidence": chances.max(axis=1)}
        if probabilities:
            columns |= {f"p:{name}": chances[:, number] for number, name in enumerate(self.classes)}
        # Arrow, in which pandas may keep text, refuses a file name that is not valid Unicode.
        with pd.option_context("mode.string_storage", "python"):
            return pd.DataFrame(columns)

    def _read(self, source: Source | Tensor) -> list[Unlabelled]:
        if isinstance(source, Tensor) and self.reader.form.text:
            return [Unlabelled(list(range(len(source))), given_tokens(source.cpu().numpy()))]
        if isinstance(source, Tensor):
            if not source.is_floating_point():
                raise InputError("a tensor counts as preprocessed, so it must hold floats. Give raw inputs as an array")
            # An earlier version's run may know only how many values an example has.
            found = source.shape[1:] if self.reader.form.is_image is not None else (source.shape[1:].numel(),)
            if found != self.input_shape:
                sides = ", ".join(map(str, self.input_shape))
                raise InputError(f"a preprocessed tensor has shape (n, {sides}), not {tuple(source.shape)}")
            return [Unlabelled(list(range(len(source))), source.detach().float().cpu().numpy())]
        return self.reader.read(source)

    def _scored(self, source: Source | Tensor) -> Iterator[tuple[Unlabelled, np.ndarray]]:
        parts = self._read(source)
        try:
            each_logits = self._logits_of([part.examples for part in parts])
        except Diverged:
            cause = "Are the inputs on its data's scale" + ", and is the rate of adaptation low" * bool(self.adaptation)
            raise InputError(f"the network's logits are not finite. {cause}?") from None
        for part, logits in zip(parts, each_logits, strict=True):
            yield part, self.calibrator(logits) if self.calibrator else logits

    def _logits_of(self, parts: list[Examples]) -> list[np.ndarray]:
        network = self.network
        if (fewest := min(map(len, parts))) < (context := network.context_size or 0):
            log.warning("This network takes its context from batches of %d examples, and got only %d.", context, fewest)
        if not self.adaptation:
            return list(map(self._evaluator(network).logits, parts))
        if isinstance(network, OnFrozenBackbone):
            # As in a run, only what was trained on the features adapts.
            features = map(self._evaluator(Network(network.body, nn.Identity())).logits, parts)
            parts = [Unlabelled([], each).examples for each in features]
            network = cast(Network, network.head)
        return self.adaptation.logits(self._evaluator(network), parts)

    def _evaluator(self, network: Network) -> Evaluator:
        # Not `running`, which would change the threads and the allocator of the caller's process.
        return Evaluator(Engine(network, self.device, "float32", None, 1, NO_GPU_OPTIONS))
