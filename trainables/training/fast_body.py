"""Training with the fastest forms of the network's body and of augmentation that have matched the plain ones.

They know nothing of the algorithm, and so serve any.
 A CPU is never given `compile`: whether compiling pays depends
on the run's length and on the runs before it, and on a CPU neither may change a number.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ...datasets.core.options import exact_name, is_built_in
from ...datasets.inputs import Images, Vectors
from ...datasets.loading.augment import Draw, apply_fused
from ..backend.body import Form, is_heavy
from ..backend.chunks import has_hooks
from ..backend.engine import Engine
from ..backend.frozen_norm import folded
from ..models import Network
from .comparison import difference
from .setup import Setup
from .trainer import RunTrainer

TIMED_STEPS = 8
"""The quickest of an attempt's first steps says how long the rest would take."""
REPAYING_SECONDS = 60
"""Compiling takes about half a minute, and saves about half of each step."""
MAX_COMPILED_PASSES = 4
"""Kinds of pass in one run, which differ in their shape or in the weights that learn."""
PIXEL_TOLERANCE = 1 / 255

_uncompiled_seconds: dict[Hashable, float] = defaultdict(float)
"""For each network, over all of this process's runs. Many short runs repay it as a long one does."""


def has_one_shape(setup: Setup) -> bool:
    """Whether every batch has, which text that is padded to its longest example has not."""
    return isinstance(setup.kind, Images | Vectors)


class FastBodyTrainer(RunTrainer):
    def __init__(self, setup: Setup, engine: Engine, warn: Callable[[str], None]) -> None:
        super().__init__(setup, engine)
        self._warn, self._uncompiled_form = warn, Form.PLAIN
        self._compiled_passes: set[Hashable] = set()
        self._may_fuse, self._fused_shapes = True, set[torch.Size]()
        network, asked = self.network.train(), engine.gpu_options.compile
        # The body then gets the whole batch as it is, and is differentiated once.
        is_usual = type(network).forward is Network.forward and not (network.context_size or self.whole_graph)
        is_ours = is_usual and is_built_in(type(setup.spec.model))
        may_compile = is_usual and has_one_shape(setup) and not (self.algorithm.needs_layers or engine.chunk)
        self.compiles = may_compile and asked is True
        self._is_timing = may_compile and asked == "auto" and is_ours and is_heavy(network.body)
        self._step_seconds: list[float] = []
        self._network_name = exact_name(setup.spec.model), setup.kind, engine.precision
        # Chunks gain nothing from it. It is tried before any checkpoint is restored, so every attempt finds the same.
        if is_ours and not engine.chunk and folded(network.body) is not network.body:
            if reason := self._fault(Form.FOLDED, setup.kind.example(2).to(engine.device)):
                warn(f"it trains without folding batch norm into the convolutions: {reason}")
            else:
                self._uncompiled_form = Form.FOLDED

    def update(self, is_scored: bool = False) -> dict[str, Tensor]:
        if not self._is_timing:
            return super().update(is_scored)
        is_last, started = len(self._step_seconds) + 1 == TIMED_STEPS, self._clock()
        # Compiling ends any graph, whose last step must be compared.
        terms = super().update(is_scored or is_last)
        self._step_seconds.append(self._clock() - started)
        if is_last:
            _uncompiled_seconds[self._network_name] += min(self._step_seconds) * self._steps_left
            self.compiles = self._steps_left > 0 and _uncompiled_seconds[self._network_name] >= REPAYING_SECONDS
            self._is_timing = False
        return terms

    @property
    def _steps_left(self) -> int:
        return self._settings.max_steps - self.number

    def _clock(self) -> float:
        if self.engine.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def _augmented(self, images: Tensor, draw: Draw) -> Tensor:
        if not (self.compiles and self._may_fuse):
            return super()._augmented(images, draw)
        if images.shape in self._fused_shapes:
            return apply_fused(images, draw)
        plain, reason = super()._augmented(images, draw), None
        try:
            if not (apply_fused(images, draw) - plain).abs().max() <= PIXEL_TOLERANCE:
                reason = "its images would not be those of the plain step"
        except Exception as error:
            reason = _in_one_line(error)
        if reason:
            self._may_fuse = False
            self._warn(f"from step {self.number} it augments without compiling: {reason}")
        self._fused_shapes.add(images.shape)
        return plain

    def _form_for(self, inputs: Tensor, fixed: Sequence[nn.Parameter]) -> Form:
        # Compiled code is differentiated only once, and would not notice a new hook.
        if not self.compiles or inputs.requires_grad or self._may_have_hooks():
            return self._uncompiled_form
        if (kind := (inputs.shape, inputs.stride(), *map(id, fixed))) not in self._compiled_passes:
            if len(self._compiled_passes) == MAX_COMPILED_PASSES:
                return self._uncompiled_form
            if reason := self._fault(Form.COMPILED, inputs):
                self.compiles, _uncompiled_seconds[self._network_name] = False, -math.inf
                self._warn(f"from step {self.number} it trains without compiling: {reason}")
                return self._uncompiled_form
            self._compiled_passes.add(kind)
        return Form.COMPILED

    def _may_have_hooks(self) -> bool:
        return self.is_guarded and any(map(has_hooks, self.network.body.modules()))

    def _fault(self, form: Form, inputs: Tensor) -> str | None:
        """Why that form cannot be trusted. The algorithm is not called, since it has not promised to bear a repeat."""
        make_plain = partial(self._pass_through_body, Form.PLAIN, inputs)
        plain = self.try_pass(make_plain)
        try:
            fast = self.try_pass(partial(self._pass_through_body, form, inputs))
        # Such as a missing compiler, or a layer that it does not know.
        except Exception as error:
            return _in_one_line(error)
        is_coarse = bool(self.engine.training_dtype) or self.engine.rounds_to_tf32
        name = difference(self, fast, plain, make_plain, is_coarse)
        return name and f"its {name} would not be that of the plain step"

    def _pass_through_body(self, form: Form, inputs: Tensor) -> None:
        self.network.train().zero_grad()
        features = self.engine.features(inputs.clone(), form)
        self.checkpointed.algorithm_state = {"features": features.detach()}
        if features.requires_grad:
            # Without the ReLU, features that a layer has normalised would give a constant.
            features.relu().square().sum().backward()


def _in_one_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
