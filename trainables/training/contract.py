"""`check_algorithm`: short runs on made-up data, which test what an algorithm must do and what its class declares."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from pydantic import ValidationError

from ...datasets.base import Data, Dataset, Examples
from ...datasets.core.streams import stream
from ...datasets.storage.folders import Folders
from ..algorithms import Algorithm, HeldOut
from ..algorithms.base import defines, reads_unlabelled
from ..algorithms.traits import traits_of
from ..backend.chunks import chunks_are_exact
from ..backend.devices import NO_GPU_OPTIONS, GpuOptions
from ..backend.engine import running
from ..backend.process_state import remember_generators, seed_globals
from ..models import MLP, Model, Network
from ..settings import Settings
from ..spec import Spec
from . import checkpoints
from .comparison import difference
from .guards import python_state
from .preflight import fingerprint
from .replay import trainer_for
from .setup import set_up
from .stack import Stack, StackPlan
from .state import RunState
from .trainer import RunTrainer

CPU = torch.device("cpu")
ENVIRONMENTS, EXAMPLES_OF_A_CLASS, CHUNK = ("a", "b", "c"), 20, 5
TARGET = "target"
SETTINGS = {"batch_size": 8, "optimizer": "sgd", "lr": 0.05, "clip_grad_norm": 1}
"""Adam would hide a gradient of the wrong scale."""


def check_algorithm(
    algorithm: Algorithm | type[Algorithm],
    *,
    max_steps: int = 12,
    model: Model | None = None,
    shape: tuple[int, ...] = (3, 16, 16),
    classes: int = 3,
) -> list[str]:
    """Raise AssertionError if the algorithm breaks the contract of `Algorithm`, or a promise that its class makes.

    It trains on the CPU, on three environments of random inputs of that `shape`, by default with a small MLP. A
    fourth gives any unlabelled inputs. Give options under which every stage of the method begins within `max_steps`.
    Returns the names of the checks.

    >>> from shiftsweep.trainables.algorithms import VREx
    >>> check_algorithm(VREx(warmup_steps=4, penalty_weight=10))
    ['trains', 'repeats', 'resumes', 'whole_graph', 'reads_max_steps', 'can_replay', 'stack_options', 'late_options']
    """
    algorithm = algorithm() if isinstance(algorithm, type) else algorithm
    runs = _Runs(algorithm.for_run(max_steps), max_steps, model or _SmallMLP(), _Random(shape=shape, classes=classes))
    passed: list[str] = []
    rewind = remember_generators(CPU)
    try:
        for name, check in _checks_of(algorithm).items():
            try:
                check(runs)
            except Exception as error:
                raise AssertionError(f"{type(algorithm).__name__} fails the check `{name}`: {error}") from error
            passed.append(name)
    finally:
        rewind()
    return passed


def _checks_of(algorithm: Algorithm) -> dict[str, Callable[["_Runs"], None]]:
    """Those of the contract, and then one for each declaration, under its name."""
    promised = vars(type(algorithm))
    # A class may keep these promises for the runs in which it reads no unlabelled inputs.
    may_be_fast = not reads_unlabelled(algorithm)
    checks = {
        "trains": (True, _trains),
        "repeats": (True, _repeats),
        "resumes": (True, _resumes),
        "whole_graph": (not algorithm.whole_graph, _takes_chunks),
        "reads_max_steps": (not algorithm.reads_max_steps, _ignores_length),
        "handles_drawn_environments": (algorithm.handles_drawn_environments, _handles_drawn_environments),
        "refit_head": (defines(algorithm, "refit_head"), _refits),
        "refit_is_stateless": (promised.get("refit_is_stateless"), _refits_without_state),
        "can_replay": (may_be_fast and promised.get("can_replay"), _replays),
        "stack_options": (may_be_fast and promised.get("stack_options") is not None, _stacks),
        "late_options": ("late_options" in promised, _acts_late),
    }
    return {name: check for name, (applies, check) in checks.items() if applies}


class _Random(Dataset):
    shape: tuple[int, ...]
    classes: int

    def environments(self) -> list[str]:
        return [*ENVIRONMENTS, TARGET]

    def identity(self, folders: Folders) -> str:
        return "random"

    def write(self, folders: Folders, entry: Path) -> None:
        """It needs no cache."""

    def load(self, entry: Path, seed: int) -> Data:
        names = self.environments()
        count, random = len(names) * EXAMPLES_OF_A_CLASS * self.classes, np.random.default_rng(0)
        inputs = (
            random.integers(256, size=(count, *self.shape[1:], self.shape[0]), dtype=np.uint8)
            if len(self.shape) == 3
            else random.standard_normal((count, *self.shape), dtype=np.float32)
        )
        labels, rows = np.arange(count) % self.classes, np.split(np.arange(count), len(names))
        examples = {name: Examples(inputs, labels, own) for name, own in zip(names, rows, strict=True)}
        return Data(list(map(str, range(self.classes))), examples)


class _SmallMLP(Model):
    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        return MLP.model_validate({"width": 16}).build(shape, classes)

    def weights_name(self) -> str:
        """So that an algorithm that needs pretrained weights accepts it."""
        return "random"


class _Runs:
    """Makes trainers for the algorithm that is checked, or for one with other options."""

    def __init__(self, algorithm: Algorithm, max_steps: int, model: Model, dataset: Dataset) -> None:
        self.max_steps, self._model, self._dataset = max_steps, model, dataset
        self.algorithm, self.traits = algorithm, traits_of(algorithm, max_steps)

    @contextmanager
    def trainer(
        self,
        algorithm: Algorithm | None = None,
        gpu_options: GpuOptions = NO_GPU_OPTIONS,
        **changes: Any,
    ) -> Iterator[RunTrainer]:
        settings = Settings.model_validate(SETTINGS | {"max_steps": self.max_steps} | changes)
        algorithm = algorithm or self.algorithm
        spec = Spec(self._dataset, "random", list(ENVIRONMENTS), [TARGET], self._model, algorithm, settings, seed=0)
        setup = replace(set_up(spec, Path(), None), is_guarded=True)
        with running(setup.network, CPU, "float32", None, 1, gpu_options) as engine:
            yield trainer_for(setup, engine, warn=_fail)

    def history(self, algorithm: Algorithm | None = None, steps: int | None = None, **changes: Any) -> list[object]:
        with self.trainer(algorithm, **changes) as trainer:
            return [_step(trainer) for _ in range(self.max_steps if steps is None else steps)]

    def with_other(self, option: str) -> Algorithm | None:
        """The algorithm with another valid value of that option."""
        kind, value = type(self.algorithm), getattr(self.algorithm, option)
        options = {name: each for name, each in self.algorithm if name in kind.model_fields}
        for other in _other_values(value, kind.model_fields[option].annotation):
            with suppress(ValidationError):
                if getattr(changed := kind.model_validate(options | {option: other}), option) != value:
                    return changed.for_run(self.max_steps)
        warnings.warn(f"check_algorithm found no other value of {kind.__name__}.{option} to try", stacklevel=2)
        return None


def _other_values(value: Any, annotation: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [3 * value, value / 2, value + 1, value + 0.5, value - 1]
    if isinstance(value, list | tuple):
        return [value[::-1], *([other, *value[1:]] for first in value[:1] for other in _other_values(first, None))]
    return [*(get_args(annotation) if get_origin(annotation) is Literal else ()), 2, 0.5, -100, True]


def _fail(message: str) -> None:
    raise AssertionError(message)


def _step(trainer: RunTrainer) -> object:
    """Train one step. Returns a fingerprint of all that it leaves."""
    terms, state = trainer.update(is_scored=True), trainer.checkpointed
    parts = state.network.state_dict(), state.modules.state_dict(), state.optimizer.state_dict()["state"]
    return fingerprint([terms, state.penalty_weight, copy.deepcopy(fingerprint(trainer.state)), *parts])


def _require_same(one: list[object], other: list[object], cause: str) -> None:
    for number, (ours, theirs) in enumerate(zip(one, other, strict=True), start=1):
        if ours != theirs:
            _fail(f"step {number} is different {cause}")


def _trains(runs: _Runs) -> None:
    with runs.trainer() as trainer:
        start = trainer.weights()
        for _ in range(runs.max_steps):
            if not trainer.update()["loss"].isfinite():
                _fail(f"the loss of step {trainer.number} is not finite")
        if not all(weight.isfinite().all() for weight in trainer.parameters):
            _fail("the weights are not finite")
        if all(map(torch.equal, start, trainer.engine.parameters)):
            _fail("no weight of the network has changed")


def _repeats(runs: _Runs) -> None:
    cause = "in a second run with the same seed. Keep state in step.state, and draw from step.random"
    _require_same(runs.history(), runs.history(), cause)


def _resumes(runs: _Runs) -> None:
    resumed = []
    with TemporaryDirectory() as folder:
        for number in range(runs.max_steps):
            with runs.trainer() as trainer:
                state = RunState(trainer.checkpointed)
                if number:
                    checkpoints.restore(state, "", str(Path(folder, str(number))), CPU)
                resumed.append(_step(trainer))
                with Path(folder, str(number + 1)).open("wb") as file:
                    checkpoints.save(state, "", 0, file)
    cause = "after a checkpoint, which holds only the network's and the modules' state dicts, and step.state"
    _require_same(runs.history(), resumed, cause)


def _takes_chunks(runs: _Runs) -> None:
    with runs.trainer() as trainer:
        # A network with a layer that mixes examples never gets chunks.
        if not chunks_are_exact(trainer.network):
            return
        whole_step = partial(_gradients_of_a_step, trainer, None)
        for _ in range(runs.max_steps):
            in_chunks = trainer.try_pass(partial(_gradients_of_a_step, trainer, CHUNK))
            if name := difference(trainer, in_chunks, trainer.try_pass(whole_step), whole_step):
                _fail(f"its {name} at step {trainer.number} is different in chunks, so it needs whole_graph")
            trainer.update()


def _gradients_of_a_step(trainer: RunTrainer, chunk: int | None) -> None:
    """Train a step, and take back what it did to the weights and the optimizer."""
    state = trainer.checkpointed
    step, moments = state.step, copy.deepcopy(state.optimizer.state_dict())
    weights = [
        (weight, weight.detach().clone()) for part in (state.network, state.modules) for weight in part.parameters()
    ]
    trainer.engine.chunk = chunk
    trainer.update()
    trainer.engine.chunk, state.step = None, step
    state.optimizer.load_state_dict(moments)
    for weight, value in weights:
        weight.data.copy_(value)


def _ignores_length(runs: _Runs) -> None:
    with runs.trainer() as trainer:
        history = [_step(trainer) for _ in range(runs.max_steps)]
    if runs.traits.any_length:
        if trainer.checkpointed.read_max_steps:
            _fail("it reads the run's length, so set `reads_max_steps: ClassVar[bool] = True` in its class")
        _require_same(history, runs.history(max_steps=2 * runs.max_steps), "in a longer run")


def _handles_drawn_environments(runs: _Runs) -> None:
    """State that is kept by position shows in its shape."""
    with runs.trainer(envs_per_step=2) as trainer:
        for _ in range(runs.max_steps):
            trainer.update()
    with runs.trainer() as other:
        for _ in range(runs.max_steps):
            other.update()
    for name, value in trainer.state.items():
        if isinstance(value, torch.Tensor) and value.shape != getattr(other.state.get(name), "shape", value.shape):
            _fail(f"step.state[{name!r}] has a row for each drawn environment, and not for each of the run's")


def _refitted(trainer: RunTrainer, global_seed: int) -> dict[str, torch.Tensor]:
    head, setup = copy.deepcopy(trainer.network.head), trainer.setup
    batch = setup.batch(0, 1, trainer.engine.feed)
    features, labels = trainer.forward(batch).features.numpy(), batch.labels.numpy()
    seed_globals(global_seed, CPU)
    groups = np.unique(labels, return_inverse=True)[1]
    setup.algorithm.refit_head(head, HeldOut(features, labels, groups, batch.classes, stream(0, "refit"), lambda: None))
    return head.state_dict()


def _refits(runs: _Runs) -> None:
    with runs.trainer(batch_size="full") as trainer:
        if not all(value.isfinite().all() for value in _refitted(trainer, 0).values()):
            _fail("the head's weights are not finite")


def _refits_without_state(runs: _Runs) -> None:
    with runs.trainer(batch_size="full") as trainer:
        before = python_state(trainer.algorithm)
        first, second = (fingerprint(_refitted(trainer, seed)) for seed in (0, 1))
        if python_state(trainer.algorithm) != before:
            _fail("refit_head changes an attribute or a global variable")
        if first != second:
            _fail("a second refit to the same examples gives another head. Draw only from held_out.random")


def _replays(runs: _Runs) -> None:
    if not runs.traits.replay:
        _fail("a step with train_step, transform_batch, adapt_network, needs_layers or whole_graph is never replayed")
    runs.history(gpu_options=GpuOptions(cuda_graphs=True))


def _stacks(runs: _Runs) -> None:
    if (options := runs.traits.stack_options) is None:
        raise AssertionError("an algorithm with train_step or whole_graph is never stacked")
    algorithms = [runs.algorithm, *filter(None, map(runs.with_other, sorted(options)))]
    values = {name: [getattr(each, name) for each in algorithms] for name in options}
    with ExitStack() as open_trainers:
        trainers = [open_trainers.enter_context(runs.trainer(each)) for each in algorithms]
        stack = Stack(StackPlan(len(trainers), values), CPU)
        for _ in range(runs.max_steps):
            stack.update(dict(enumerate(trainers)), is_scored=True)


def _acts_late(runs: _Runs) -> None:
    history, late = runs.history(), runs.traits.late_options
    if max(late.values(), default=0) >= runs.max_steps:
        name = type(runs.algorithm).__name__
        warnings.warn(f"check_algorithm tried only {name}'s first stage. Shorten it, or raise max_steps", stacklevel=2)
    for option, steps in late.items():
        if steps and (other := runs.with_other(option)):
            steps = min(steps, traits_of(other, runs.max_steps).late_options.get(option, 0), runs.max_steps)
            _require_same(history[:steps], runs.history(other, steps), f"with {option}={getattr(other, option)}")
