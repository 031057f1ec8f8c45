"""A few small steps on the CPU, to try a user's code and its claims before any result relies on them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.loading.batches import Batch
from ..algorithms.base import Algorithm, defines
from ..backend.body import Form
from ..backend.devices import NO_GPU_OPTIONS
from ..backend.engine import Engine, Outputs
from ..code_tracking.edited_code import ALGORITHMS
from ..models.base import BATCH_NORM, Network
from ..store.records import CodeDigests
from .setup import Setup, sampler_for
from .state import RunState
from .trainer import RunTrainer

MAX_EXAMPLES = 8


def is_released(algorithm: Algorithm, code: CodeDigests) -> bool:
    """Whether it is built in and unedited, so that our tests have tried it. `code` is the run's edited code."""
    return is_built_in(type(algorithm)) and not any(name.startswith(ALGORITHMS) for name in code)


def try_one_step(setup: Setup, code: CodeDigests) -> None:
    """Raise InputError if custom or edited code could not train. It spoils `setup`'s weights."""
    setup = replace(setup, is_guarded=setup.is_guarded or not is_released(setup.algorithm, code))
    if not ((needs_whole_batches := _needs_whole_batches(setup)) or setup.is_guarded):
        return
    trainer = _cheap_trainer(setup, _WholeBatchTrainer if needs_whole_batches else RunTrainer)
    # The first step twice, so that the state check sees what lasts from one step to the next.
    for _ in range(2):
        trainer.checkpointed.step = 0
        trainer.update()
    if needs_whole_batches:
        # An algorithm whose parts take turns may give the first turn to the whole batch.
        trainer.update()
    keeps_state = bool(trainer.state or trainer.modules)
    if trainer.setup.sampler.leaves_some_out and keeps_state and not is_built_in(type(setup.algorithm)):
        _require_care_for_drawn_environments(trainer.setup)


def had_no_effect(
    setup_with: Callable[[Algorithm], Setup], algorithms: Sequence[Algorithm], restore: Callable[[RunState], object]
) -> bool:
    """Whether these algorithms train alike in the steps that led to a stored state, as `late_options` claims.

    From that state, each repeats the last of those steps, the middle one and the first.
    """

    def outcome(algorithm: Algorithm) -> object:
        trainer = _cheap_trainer(setup_with(algorithm))
        restore(RunState(state := trainer.checkpointed))
        last, terms = state.step, []
        for step in sorted({last, last - 1, last // 2, 2, 1} & set(range(1, last + 1)), reverse=True):
            state.step = step - 1
            terms.append((trainer.update(), state.penalty_weight))
        restarts = [step for step in range(1, last + 1) if trainer.algorithm.restarts_optimizer(step)]
        return fingerprint([terms, restarts, trainer.state, state.network.state_dict(), state.modules.state_dict()])

    first, *others = map(outcome, algorithms)
    return all(other == first for other in others)


def fingerprint(value: Any) -> object:
    if isinstance(value, Tensor):
        return hashlib.sha256(value.detach().flatten().contiguous().view(torch.uint8).numpy().data).digest()
    if isinstance(value, dict):
        return {name: fingerprint(part) for name, part in value.items()}
    return list(map(fingerprint, value)) if isinstance(value, list | tuple) else value


def _cheap_trainer(setup: Setup, kind: type[RunTrainer] = RunTrainer) -> RunTrainer:
    # A loss that uses the network itself would pay for the whole batch, and a full batch has no bound.
    spec = setup.spec
    if spec.settings.batch_size == "full" or spec.algorithm.whole_graph:
        size = MAX_EXAMPLES if spec.settings.batch_size == "full" else min(spec.settings.batch_size, MAX_EXAMPLES)
        settings = spec.settings.model_copy(update={"batch_size": size})
        setup = replace(setup, spec=replace(spec, settings=settings), sampler=sampler_for(settings, setup.splits))
    return kind(setup, _CheapEngine(setup))


def _needs_whole_batches(setup: Setup) -> bool:
    """Live batch norm subtracts the mean of what passes through it, which in a single group is its class."""
    may_divide = setup.spec.settings.sampler == "group_balanced" and defines(setup.algorithm, "train_step")
    has_batch_norm = any(isinstance(layer, BATCH_NORM) for layer in setup.network.modules())
    return may_divide and has_batch_norm and not setup.network.freeze_bn


class _WholeBatchTrainer(RunTrainer):
    def backward(self, batch: Batch, *arguments: Any, **options: Any) -> None:
        if len(batch.sizes) == 1:
            raise InputError(
                "under `sampler: group_balanced` it passes one group at a time through the network, and batch norm "
                "would remove what tells that class from the others. Set `freeze_bn: true` in the model, or name the "
                "attribute's column as the `environment` too and use `sampler: per_environment`"
            )
        super().backward(batch, *arguments, **options)


def _require_care_for_drawn_environments(setup: Setup) -> None:
    """State that is kept by position would pass from one environment to another without an error."""
    if not setup.algorithm.handles_drawn_environments:
        raise InputError(
            f"each step draws {setup.sampler.parts_per_step} of {len(setup.sampler.pools)} environments, and "
            f"{type(setup.algorithm).__name__} keeps state or modules. Tell environments apart by "
            "`environment.number`, or with `step.recall` and `step.remember`, and then set "
            "`handles_drawn_environments: ClassVar[bool] = True` in its class. Or set `envs_per_step: all`"
        )


class _CheapEngine(Engine):
    """Passes a few examples through the network, and repeats their outputs, so that the loss sees the true sizes."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.network, torch.device("cpu"), "float32", None, 1, NO_GPU_OPTIONS)
        self.classes, self.whole_graph = len(setup.data.classes), setup.algorithm.whole_graph

    def whole_batch(
        self, network: Network, inputs: Tensor, sizes: Sequence[int], layers: bool, form: Form = Form.PLAIN
    ) -> Outputs:
        try:
            outputs = super().whole_batch(network, inputs if self.whole_graph else inputs[:MAX_EXAMPLES], (), layers)
        except RuntimeError as error:
            # A subclass has the user's own `forward`, and its traceback says more.
            if type(network) is not Network:
                raise
            raise InputError(f"the network cannot take inputs of shape {tuple(inputs.shape[1:])}: {error}") from None
        if outputs[0].shape[1:] != (self.classes,):
            raise InputError(f"the network gives logits of shape {tuple(outputs[0].shape)} for {self.classes} classes")
        rows = torch.arange(len(inputs)) % len(outputs[0])
        return [output[rows] for output in outputs]
