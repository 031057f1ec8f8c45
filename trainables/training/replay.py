"""On a GPU, a whole pass as one CUDA graph: the network, the loss and the gradients.

A small network's pass is hundreds of short kernels, which take longer to launch than to run. A graph repeats the
kernels of one pass without its Python. An algorithm promises with `can_replay` that this is sound, and is not believed:

- The pass is captured as a function of the batch's and the state's tensors. Whatever else changes from step to step is
  out of its reach, apart from comparisons of the step's number. When one of those changes, it is captured again.
- A graph is compared with the plain pass at its first steps and its last, and at every step that is scored.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, partialmethod
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from ...datasets.core.options import is_built_in
from ...datasets.loading.batches import Batch
from ..backend.engine import Engine
from ..backend.graphs import NotReplayable, capture, only_what_a_graph_holds
from ..backend.process_state import host_generators
from ..models.backbones import frozen_backbone
from ..models.small import MLP, LeNet, MnistCNN
from .comparison import FIRST_COMPARED_STEPS, FastPathDiffers, difference
from .guards import python_state, unsaved_attributes
from .objective import part_of
from .setup import Setup
from .trainer import Pass, RunTrainer

SMALL_MODELS = (MLP, MnistCNN, LeNet)
"""A larger one gains little, and its graph would hold a pass's memory while the run is scored."""
SAME_AT_EVERY_STEP = {"max_steps", "network", "modules", "parameters", "whole_graph", "log", "forward"}
"""What of the trainer a captured loss may use."""
MAX_CAPTURES = 8
CHANGES_OUTSIDE = "an attribute or a global variable changes from step to step"


class ReplayDiffers(FastPathDiffers):
    """A graph that had been trusted."""


def trainer_for(setup: Setup, engine: Engine, warn: Callable[[str], None] = lambda message: None) -> RunTrainer:
    model, settings = setup.spec.model, setup.spec.settings
    is_small = is_built_in(type(model)) and (isinstance(model, SMALL_MODELS) or frozen_backbone(model))
    is_wanted = is_small if engine.cuda_graphs == "auto" else engine.cuda_graphs
    if is_wanted and setup.traits.replay and not (settings.sam or settings.head_only_steps):
        return ReplayingTrainer(setup, engine, warn)
    return RunTrainer(setup, engine)


class ReplayingTrainer(RunTrainer):
    """A step that is compared keeps the plain pass, so a graph that fails its first comparisons has trained nothing."""

    def __init__(self, setup: Setup, engine: Engine, warn: Callable[[str], None]) -> None:
        super().__init__(setup, engine)
        self._warn, self._may_replay, self._captures = warn, True, 0
        self._may_capture_network, engine.needs_capture = engine.needs_capture and not setup.is_guarded, False
        self._graph: _Graph | None = None
        self._python_state: object = None
        self._has_replayed = False

    def backward(self, batch: Batch, *arguments: Any, **options: Any) -> None:
        if self._graph and not self._graph.fits(self.number, batch, self.state):
            self._graph = None
        if not self._may_replay:
            super().backward(batch)
        elif self._graph and self._graph.is_trusted_at(self.number) and not self.is_scored:
            self._graph.is_relied_on = self._has_replayed = True
            self._replay(self._graph, batch)
        else:
            self._compared_pass(batch)

    def _compared_pass(self, batch: Batch) -> None:
        make_plain, weights = partial(super().backward, batch), self._weight_versions()
        self._python_state = self._python_state or self._outside_the_graph()
        if self._has_replayed and self._outside_the_graph() != self._python_state:
            raise ReplayDiffers(self._explained(CHANGES_OUTSIDE))
        generators, plain = [host_generators()], None

        def make_and_watch() -> None:
            make_plain()
            generators.append(host_generators())

        # The graph keeps its memory meanwhile. Without one, the pass below raises the same error.
        with suppress(torch.OutOfMemoryError):
            plain = self.try_pass(make_and_watch)
        if plain is None:
            self._stop_replaying("the card has no room for the plain pass beside the graph")
            make_plain()
            return
        try:
            if generators[0] != generators[1]:
                raise NotReplayable("it draws from NumPy's or Python's generator")
            if self._weight_versions() != weights:
                raise NotReplayable("it changes a weight in place")
            if self._outside_the_graph() != self._python_state:
                raise NotReplayable(CHANGES_OUTSIDE)
            self._graph = self._graph or self._capture(batch)
            replayed = self.try_pass(partial(self._replay, self._graph, batch))
            if name := difference(self, replayed, plain, make_plain):
                raise NotReplayable(f"its {name} in a graph is not that of the plain step")
            self._graph.comparisons += 1
        except NotReplayable as reason:
            if self._graph and self._graph.is_relied_on:
                raise ReplayDiffers(self._explained(reason)) from None
            self._stop_replaying(reason)
        self.keep_pass(plain)

    def _capture(self, batch: Batch) -> "_Graph":
        self._captures += 1
        if self._captures > MAX_CAPTURES:
            raise NotReplayable(f"its pass has changed {MAX_CAPTURES} times")
        _require_tensors(self.state)
        graph = _Graph(batch, self.state, self.number, self._setup.sampler.leaves_some_out)

        def one_pass() -> None:
            self.checkpointed.algorithm_state = dict(graph.state)
            self._for_the_loss = part_of(self, SAME_AT_EVERY_STEP, "a graph", number=graph.number, state=self.state)
            try:
                RunTrainer.backward(self, graph.batch)
            finally:
                self._for_the_loss = None
            _require_tensors(self.state)
            # A curve that is logged twice is averaged within the graph.
            self._terms = {name: [value] for name, value in self.terms.items()}

        def rehearsed() -> None:
            with only_what_a_graph_holds(self.engine.device):
                one_pass()

        def captured() -> None:
            graph.replay = capture(one_pass, self.engine.device)

        # The plain pass has just succeeded, so any error comes from what a graph lacks.
        try:
            self.try_pass(rehearsed)
            graph.result = self.try_pass(captured)
        except Exception as error:
            raise NotReplayable(str(error).partition("\n")[0]) from None
        return graph

    def _replay(self, graph: "_Graph", batch: Batch) -> None:
        for kept, new in zip(_inputs(graph.batch, graph.state), _inputs(batch, self.state), strict=True):
            kept.copy_(new)
        graph.replay()
        result = graph.result
        for weight, gradient in zip(result.weights, result.gradients, strict=True):
            weight.grad = gradient
        # The next replay writes over these.
        self._terms = {name: [value.clone()] for name, value in result.terms.items()}
        self.checkpointed.algorithm_state = {name: value.detach().clone() for name, value in result.state.items()}
        self.checkpointed.penalty_weight = result.penalty_weight

    def _stop_replaying(self, reason: object) -> None:
        self._graph, self._may_replay = None, False
        # Under `cuda_graphs: true`, the network may still be replayed by itself.
        self.engine.needs_capture = self._may_capture_network
        self._warn(self._explained(reason))

    def _explained(self, reason: object) -> str:
        return f"at step {self.number}, {type(self.algorithm).__name__} cannot be replayed as a CUDA graph: {reason}"

    def _weight_versions(self) -> list[int]:
        return [weight._version for part in (self.network, self.modules) for weight in part.parameters()]

    def _outside_the_graph(self) -> object:
        """A graph would not notice a change to any of this, nor make one."""
        parts = self.network, self.modules
        places = [tensor.data_ptr() for part in parts for tensor in (*part.parameters(), *part.buffers())]
        return places, python_state(self.algorithm), list(map(unsaved_attributes, parts))


class _Graph:
    """A captured pass, with the tensors that it reads and those that it leaves."""

    replay: Callable[[], None]
    result: Pass

    def __init__(self, batch: Batch, state: dict[str, Tensor], number: int, draws_environments: bool) -> None:
        hidden = cast(Any, _Hidden("it reads which environments were drawn"))
        self.batch = batch.replace(
            inputs=batch.inputs.clone(),
            labels=batch.labels.clone(),
            attributes=None if batch.attributes is None else batch.attributes.clone(),
            numbers=[hidden] * len(batch.sizes) if draws_environments else batch.numbers,
            originals=_Hidden("it reads batch.originals"),
        )
        self.state = {name: value.detach().clone() for name, value in state.items()}
        self.number, self._form = _StepNumber(number), _form(batch, state)
        self.comparisons, self.is_relied_on = 0, False

    def is_trusted_at(self, number: int) -> bool:
        """Not at its first steps, nor at its last, which is the last chance to find that it has gone wrong."""
        return self.comparisons >= FIRST_COMPARED_STEPS and self.number.compares_like(number + 1)

    def fits(self, number: int, batch: Batch, state: dict[str, Any]) -> bool:
        return self.number.compares_like(number) and _form(batch, state) == self._form


def _inputs(batch: Batch, state: dict[str, Tensor]) -> list[Tensor]:
    return [batch.inputs, batch.labels, *([] if batch.attributes is None else [batch.attributes]), *state.values()]


def _form(batch: Batch, state: dict[str, Tensor]) -> object:
    return batch.sizes, [(name, value.shape, value.dtype) for name, value in state.items()]


def _require_tensors(state: dict[str, Any]) -> None:
    if others := [name for name, value in state.items() if not isinstance(value, Tensor) or value.requires_grad]:
        raise NotReplayable(f"step.state[{others[0]!r}] is not a detached tensor")


class _Hidden:
    """Stands for a value that changes from step to step. Any use of it raises."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def refuse(self, *arguments: Any) -> NoReturn:
        raise NotReplayable(self._reason)

    __array__ = __bool__ = __index__ = __float__ = __hash__ = __repr__ = __len__ = __iter__ = __getitem__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = refuse


class _StepNumber(_Hidden):
    """It can only be compared with a number. It is no int, since C code reads an int's value without asking."""

    def __init__(self, value: int) -> None:
        super().__init__("it uses step.number other than by comparing it with a number")
        self._value = value
        self._answers: dict[tuple[Callable[[Any, Any], bool], float], bool] = {}

    def compares_like(self, value: int) -> bool:
        return all(compare(value, other) == answer for (compare, other), answer in self._answers.items())

    def _compare(self, compare: Callable[[Any, Any], bool], other: object) -> bool:
        if not isinstance(other, int | float):
            self.refuse()
        return self._answers.setdefault((compare, other), compare(self._value, other))

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        partialmethod(_compare, operator.eq),
        partialmethod(_compare, operator.ne),
        partialmethod(_compare, operator.lt),
        partialmethod(_compare, operator.le),
        partialmethod(_compare, operator.gt),
        partialmethod(_compare, operator.ge),
    )
    __hash__ = _Hidden.refuse
