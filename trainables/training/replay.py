"""On a GPU, a whole step as one CUDA graph: the network, the loss, the gradients and the optimizer's update.

A step is hundreds of kernels, which may take longer to launch than to run. A graph repeats the kernels of one step
without its Python. An algorithm promises with `can_replay` that this is sound, and is not believed:

- The step is captured as a function of tensors: the batch, the state, the learning rates, the step's number and the
  algorithm's `stack_options`. Whatever else changes from step to step is out of its reach, apart from comparisons of
  the step's number with Python's numbers. When one of those changes, it is captured again.
- A graph is compared with the plain step at its first steps and its last, and at every step that is scored.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, partialmethod
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from ...datasets.core.options import is_built_in
from ...datasets.loading.batches import Batch
from ..backend.engine import Engine
from ..backend.graphs import NotReplayable, capture, only_what_a_graph_holds
from ..backend.process_state import host_generators, process_changed
from ..models.backbones import frozen_backbone
from ..models.small import MLP, LeNet, MnistCNN
from .comparison import FIRST_COMPARED_STEPS, FastPathDiffers, difference, same_update
from .fast_body import FastBodyTrainer, has_one_shape
from .guards import python_state, unsaved_attributes
from .objective import as_tensor_option, part_of
from .optimizers import moments_of, start_moments, step_without_hooks
from .setup import Setup
from .trainer import Pass, RunTrainer, put_back

SMALL_MODELS = (MLP, MnistCNN, LeNet)
"""In float32 a larger one gains little, and its graph would hold much memory beside the plain step's."""
SAME_AT_EVERY_STEP = {"max_steps", "network", "modules", "parameters", "whole_graph", "log", "forward"}
"""What of the trainer a captured loss may use."""
MAX_CAPTURES = 8
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
CHANGES_OUTSIDE = "an attribute or a global variable changes from step to step"


class ReplayDiffers(FastPathDiffers):
    """A graph that had been trusted."""


def trainer_for(setup: Setup, engine: Engine, warn: Callable[[str], None] = lambda message: None) -> RunTrainer:
    """With every fast path that the algorithm's traits and the run's options allow."""
    model, settings, asked = setup.spec.model, setup.spec.settings, engine.gpu_options.cuda_graphs
    gains = isinstance(model, SMALL_MODELS) or frozen_backbone(model) or engine.training_dtype
    is_wanted = is_built_in(type(model)) and gains if asked == "auto" else asked
    is_sound = setup.traits.replay and has_one_shape(setup) and not (settings.sam or settings.head_only_steps)
    return (ReplayingTrainer if is_wanted and is_sound else FastBodyTrainer)(setup, engine, warn)


class ReplayingTrainer(FastBodyTrainer):
    """A compared step keeps the plain result, so a graph that fails its first comparisons has trained nothing."""

    def __init__(self, setup: Setup, engine: Engine, warn: Callable[[str], None]) -> None:
        super().__init__(setup, engine, warn)
        self._may_replay, self._has_replayed, self._captures = True, False, 0
        self._graph: _Graph | None = None
        self._python_state: object = None

    def _learn(self, batch: Batch) -> None:
        if self._graph and not self._graph.fits(self, batch):
            self._graph = None
        if not self._may_replay:
            super()._learn(batch)
        elif self._graph and self._graph.is_trusted_at(self.number) and not self.is_scored:
            self._graph.is_relied_on = self._has_replayed = True
            self._replay(self._graph, batch)
        else:
            self._compared_pass(batch)
            self._apply_gradients()

    def _plain_pass(self, batch: Batch) -> None:
        self.backward(batch)
        self._finish_gradients()

    def _compared_pass(self, batch: Batch) -> None:
        make_plain, weights = partial(self._plain_pass, batch), self._weight_versions()
        self._python_state = self._python_state or self._outside_the_graph()
        if self._has_replayed and self._outside_the_graph() != self._python_state:
            raise ReplayDiffers(self._explained(CHANGES_OUTSIDE))
        generators, plain = [host_generators()], None

        def make_and_watch() -> None:
            make_plain()
            start_moments(self.optimizer)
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
            if process_changed():
                raise NotReplayable("one of torch's global hooks or defaults is set")
            self._graph = self._graph or self._capture(batch)
            self._compare(self._graph, batch, plain)
        except NotReplayable as reason:
            if self._graph and self._graph.is_relied_on:
                raise ReplayDiffers(self._explained(reason)) from None
            self._stop_replaying(reason)
        self.keep_pass(plain)

    def _compare(self, graph: "_Graph", batch: Batch, plain: Pass) -> None:
        """Its pass with the plain pass, and its update with the plain update from its own gradients."""
        with self._update_undone() as start:
            replayed = self.try_pass(partial(self._replay, graph, batch))
            updated = self.weights()
        replayed = replace(replayed, gradients=graph.result.gradients)
        is_coarse = bool(self.engine.training_dtype)
        if name := difference(self, replayed, plain, partial(self._plain_pass, batch), is_coarse):
            raise NotReplayable(f"its {name} in a graph is not that of the plain step")
        for weight, gradient in zip(self.parameters, replayed.gradients, strict=True):
            weight.grad = gradient
        with self._update_undone():
            self._apply_gradients()
            if not same_update(start, updated, self.parameters):
                raise NotReplayable("its update in a graph is not that of the plain step")
        graph.comparisons += 1

    @contextmanager
    def _update_undone(self) -> Iterator[list[Tensor]]:
        """Afterwards the weights and the optimizer's moments are as they were. Yields copies of the weights."""
        changing = [*self.parameters, *moments_of(self.optimizer)]
        copies = [tensor.detach().clone() for tensor in changing]
        try:
            yield copies[: len(self.parameters)]
        finally:
            put_back(changing, copies)

    def _capture(self, batch: Batch) -> "_Graph":
        self._captures += 1
        if self._captures > MAX_CAPTURES:
            raise NotReplayable(f"its pass has changed {MAX_CAPTURES} times")
        _require_tensors(self.state)
        graph = _Graph(self, batch, self._setup)

        def one_step() -> None:
            self.checkpointed.algorithm_state = dict(graph.state)
            self._for_the_loss = part_of(self, SAME_AT_EVERY_STEP, "a graph", number=graph.number, state=self.state)
            try:
                self.backward(graph.batch, graph.algorithm.loss)
            finally:
                self._for_the_loss = None
            _require_tensors(self.state)
            self._finish_gradients()
            step_without_hooks(self.optimizer, graph.rates)
            # A curve that is logged twice is averaged within the graph.
            self._terms = {name: [value] for name, value in self.terms.items()}

        def rehearsed() -> None:
            with only_what_a_graph_holds(self.engine.device):
                one_step()

        def captured() -> None:
            graph.replay = capture(one_step, self.engine.device)

        # The plain pass has just succeeded, so any error comes from what a graph lacks.
        try:
            with self._update_undone():
                self.try_pass(rehearsed)
                graph.result = self.try_pass(captured)
        except Exception as error:
            raise NotReplayable(str(error).partition("\n")[0]) from None
        return graph

    def _replay(self, graph: "_Graph", batch: Batch) -> None:
        graph.take_inputs(self, batch)
        graph.replay()
        result = graph.result
        # The next replay writes over these.
        self._terms = {name: [value.clone()] for name, value in result.terms.items()}
        self.checkpointed.algorithm_state = {name: value.detach().clone() for name, value in result.state.items()}
        self.checkpointed.latest_weight = result.penalty_weight

    def _stop_replaying(self, reason: object) -> None:
        self._graph, self._may_replay = None, False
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
    """A captured step, with the tensors that it reads and those that it leaves."""

    replay: Callable[[], None]
    result: Pass

    def __init__(self, trainer: FastBodyTrainer, batch: Batch, setup: Setup) -> None:
        hidden, device = cast(Any, _Hidden("it reads which environments were drawn")), trainer.engine.device
        self.batch = batch.replace(
            inputs=batch.inputs.clone(),
            labels=batch.labels.clone(),
            attributes=None if batch.attributes is None else batch.attributes.clone(),
            numbers=[hidden] * len(batch.sizes) if setup.sampler.leaves_some_out else batch.numbers,
            originals=_Hidden("it reads batch.originals"),
        )
        self.state = {name: value.detach().clone() for name, value in trainer.state.items()}
        self.number, self._form = _StepNumber(trainer.number, device), _form(trainer, batch)
        options = {name: getattr(trainer.algorithm, name) for name in setup.traits.stack_options or ()}
        self.algorithm = trainer.algorithm.model_copy(
            update={name: as_tensor_option([value], device)[0] for name, value in options.items()}
        )
        # CUDA's fused optimizers take only float32.
        dtype, self._rates = torch.float64 if device.type == "cpu" else torch.float32, _rates(trainer)
        self.rates = [torch.full((), rate, dtype=dtype, device=device) for rate in self._rates]
        self.comparisons, self.is_relied_on = 0, False

    def take_inputs(self, trainer: RunTrainer, batch: Batch) -> None:
        for kept, new in zip(_inputs(self.batch, self.state), _inputs(batch, trainer.state), strict=True):
            kept.copy_(new)
        self.number.tensor.fill_(trainer.number)
        if (rates := _rates(trainer)) != self._rates:
            self._rates = rates
            for kept, rate in zip(self.rates, rates, strict=True):
                kept.fill_(rate)

    def is_trusted_at(self, number: int) -> bool:
        """Not at its first steps, nor at its last, which is the last chance to find that it has gone wrong."""
        return self.comparisons >= FIRST_COMPARED_STEPS and self.number.compares_like(number + 1)

    def fits(self, trainer: FastBodyTrainer, batch: Batch) -> bool:
        return self.number.compares_like(trainer.number) and _form(trainer, batch) == self._form


def _inputs(batch: Batch, state: dict[str, Tensor]) -> list[Tensor]:
    return [batch.inputs, batch.labels, *([] if batch.attributes is None else [batch.attributes]), *state.values()]


def _rates(trainer: RunTrainer) -> list[float]:
    return [group["lr"] for group in trainer.optimizer.param_groups]


def _form(trainer: FastBodyTrainer, batch: Batch) -> object:
    """What must stay as it was captured."""
    state = [(name, value.shape, value.dtype) for name, value in trainer.state.items()]
    return batch.sizes, batch.inputs.shape, state, trainer.compiles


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
    """Arithmetic makes it a tensor. It is no int, since C code reads an int's value without asking."""

    def __init__(self, value: int, device: torch.device) -> None:
        super().__init__("it uses step.number other than in a comparison or in arithmetic")
        self._value, self.tensor = value, torch.full((), value, dtype=torch.float64, device=device)
        self._answers: dict[tuple[Callable[[Any, Any], bool], float], bool] = {}

    def compares_like(self, value: int) -> bool:
        return all(compare(value, other) == answer for (compare, other), answer in self._answers.items())

    def _compare(self, compare: Callable[[Any, Any], bool], other: object) -> bool | Tensor:
        if isinstance(other, Tensor):
            return compare(self.tensor, other)
        if not isinstance(other, int | float):
            self.refuse()
        return self._answers.setdefault((compare, other), compare(self._value, other))

    def _compute(self, method: str, *others: object) -> Any:
        return getattr(self.tensor, method)(*(self.tensor if other is self else other for other in others))

    __hash__ = _Hidden.refuse


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_StepNumber, f"__{_name}__", partialmethod(_StepNumber._compare, getattr(operator, _name)))
for _name in ("neg", *ARITHMETIC, *(f"r{name}" for name in ARITHMETIC)):
    setattr(_StepNumber, f"__{_name}__", partialmethod(_StepNumber._compute, f"__{_name}__"))
