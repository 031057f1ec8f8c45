"""On a GPU, a whole pass as one CUDA graph: the network, the loss and the gradients.

A small network's pass is hundreds of short kernels, which take longer to launch than to run. A graph repeats the
kernels of one pass without its Python, so it serves only code that is known to launch the same ones at every step.
"""

from typing import Any

import torch
from torch import Tensor

from ...datasets.loading.batches import Batch
from ..algorithms import ALGORITHMS
from ..backend.engine import Engine
from ..code_tracking.user_code import sources_of
from ..models.backbones import frozen_backbone
from ..models.small import MLP, LeNet, MnistCNN
from .setup import Setup
from .trainer import RunTrainer

STEADY = (
    *("ERM", "IRMv1", "V-REx", "IB-IRM", "EQRM", "CORAL", "MMD", "SD"),
    *("MMCE", "CLOvE", "Focal", "LabelSmoothing", "DFR"),
)
"""Their losses keep no state, draw nothing, and read from a step's number only whether `warmup_steps` have passed."""
SMALL_MODELS = (MLP, MnistCNN, LeNet)
"""A larger one gains little, and its graph would hold a pass's memory while the run is scored."""


def trainer_for(setup: Setup, engine: Engine) -> RunTrainer:
    return (ReplayingTrainer if _can_replay(setup, engine) else RunTrainer)(setup, engine)


def _can_replay(setup: Setup, engine: Engine) -> bool:
    model, algorithm, settings = setup.spec.model, setup.spec.algorithm, setup.spec.settings
    is_small = isinstance(model, SMALL_MODELS) or frozen_backbone(model)
    return (
        bool(is_small if engine.cuda_graphs == "auto" else engine.cuda_graphs)
        and type(algorithm) in [ALGORITHMS[name] for name in STEADY]
        and not (settings.sam or settings.head_only_steps)
        and not sources_of(model)
    )


class ReplayingTrainer(RunTrainer):
    """The first pass of a kind runs as usual, which lets cuDNN and cuBLAS set up. The second is captured."""

    def __init__(self, setup: Setup, engine: Engine) -> None:
        super().__init__(setup, engine)
        engine.needs_capture = False
        self._kind: tuple[list[int], bool] | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def backward(self, batch: Batch, *arguments: Any, **options: Any) -> None:
        kind = batch.sizes, self.number <= getattr(self.algorithm, "warmup_steps", 0)
        if kind != self._kind:
            self._kind, self._graph = kind, None
            super().backward(batch)
            return
        self._graph = self._graph or self._capture(batch)
        self._batch_in_graph.inputs.copy_(batch.inputs)
        self._batch_in_graph.labels.copy_(batch.labels)
        self._graph.replay()
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        # The curves keep these, and the next replay writes over them.
        self._terms = {name: [value.clone()] for name, [value] in self._terms_in_graph.items()}

    def _capture(self, batch: Batch) -> torch.cuda.CUDAGraph:
        """It computes nothing, so batch norm and the random generator stay as they are."""
        self._batch_in_graph = Batch(batch.inputs.clone(), batch.labels.clone(), batch.sizes)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            super().backward(self._batch_in_graph)
        self._terms_in_graph: dict[str, list[Tensor]] = self._terms
        self._gradients = [parameter.grad for parameter in self.parameters]
        return graph
