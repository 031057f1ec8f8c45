"""An algorithm says how one batch changes the weights. It never evaluates or stops a run."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from torch import nn

from ...datasets.core.errors import InputError
from ...datasets.core.options import Component
from ...datasets.loading.batches import Batch
from ...datasets.loading.samplers import SamplerName
from ..models import Network
from .parts import HeldOut, OptimizerOptions, Shapes
from .step import Loss, Step, Trainer

DOMAINBED_STEPS = 5001


class Algorithm(Component):
    """Extend it and define `loss`. Its typed fields are its options in the sweep file, and can be swept.

        class WorstRisk(Algorithm):  # algorithms: {Mine: {use: ./idea.py:WorstRisk, weight: 0.5}}
            weight: float = 1.0

            def loss(self, step: Step) -> Loss:
                return Loss(step.risks.mean(), penalty=step.risks.max(), weight=self.weight)

    The other methods are optional. Keep nothing that changes on `self`: parameters belong in `build_modules`, and
    any other state in `step.state`. Both are checkpointed. The global generators of torch, NumPy and Python are seeded
    at each step, and are safe to draw from.

    With `unlabelled: ClassVar[bool] = True`, or an option of that name that is true, each step also gets inputs of the
    test environments, in `step.unlabelled`.

    `can_replay`, `stack_options`, `late_options` and `refit_is_stateless` are promises, each of which opens a fast
    path. A subclass inherits none of them. `check_algorithm` tests them, and the rest of this contract.
    """

    needs_learned_features: ClassVar[bool] = False
    """Whether part of the loss acts on the features alone, and so does nothing for a linear model."""
    needs_pretrained_weights: ClassVar[bool] = False
    """Whether the method is meaningless for a network that starts from random weights."""
    needs_mixed_classes: ClassVar[bool] = False
    """Whether the method goes wrong when each part of a batch has one class, as under `sampler: group_balanced`."""
    needs_layers: ClassVar[bool] = False
    """Whether the loss reads `environment.layers`."""
    whole_graph: ClassVar[bool] = False
    """Whether the loss uses `step.network`. The batch then goes through it whole, with none of the fast paths."""
    benchmark_sampler: ClassVar[SamplerName] = "per_environment"
    """The default `sampler` on data with groups, or if `pooled` on a benchmark that pools. A new loss resets it."""
    needs_every_environment: ClassVar[bool] = False
    """Whether each step must hold all training environments, however many there are."""
    handles_drawn_environments: ClassVar[bool] = False
    """Whether your state and modules stay right when each step holds only some of the environments."""
    reads_max_steps: ClassVar[bool] = False
    """Whether a step reads `trainer.max_steps`. A longer run then does not wait to continue a shorter one."""
    can_replay: ClassVar[bool] = False
    """Promises that `loss` only computes on tensors and on `step.number`, so a CUDA graph can repeat it."""
    refit_is_stateless: ClassVar[bool] = False
    """Promises that `refit_head` changes only the head, and draws only from `held_out.random`."""
    stack_options: ClassVar[set[str] | None] = None
    """A set lets runs of a small model train as a stack, and names the options that may differ within one.

    `loss` then runs under `torch.func.vmap`, and gets those options as tensors.
    """
    search_space: ClassVar[dict[str, Any]] = {}
    """A distribution for each option that is worth tuning, as a sweep file would write it."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if (names := vars(cls).get("stack_options")) is None:
            return
        if not isinstance(names, set | frozenset):
            raise InputError(f"{cls.__name__}.stack_options must be a set of its options' names, or set() for none")
        if unknown := names - cls.model_fields.keys():
            raise InputError(f"{cls.__name__}.stack_options names {min(unknown)!r}, which is not one of its options")

    @abstractmethod
    def loss(self, step: Step) -> Loss:
        """The loss of one batch, from the logits, labels and features in `step.environments`.

        The loop differentiates it and updates the weights. ERM's is `Loss(step.risks.mean())`.
        """

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        """Further networks, which are seeded, moved to the device, optimised and checkpointed, but never scored.

        With `return {"critic": nn.Linear(shapes.features, 1)}`, the loss can call `step.modules["critic"]`.
        """
        return {}

    def adapt_network(self, shapes: Shapes) -> Network:
        """The network to train and score, made from `shapes.network`. For a method that predicts in another way."""
        return shapes.network

    def transform_batch(self, batch: Batch, random: np.random.Generator) -> Batch:
        """Change the inputs, set soft targets or add views, once a step and before the network sees them.

        For input noise: `return batch.replace(inputs=batch.inputs + 0.1 * torch.randn_like(batch.inputs))`.
        """
        return batch

    def train_step(self, trainer: Trainer, batch: Batch) -> None:
        """One whole step. Override it for several passes, gradients set by hand, or parts that take turns."""
        trainer.backward(batch)
        trainer.optimizer_step()

    def optimizer_options(self) -> dict[str, OptimizerOptions]:
        """By the name of a module, or `network`, as in `{"critic": OptimizerOptions(lr_factor=10)}`."""
        return {}

    def lr_at(self, step: int, lr: float) -> float:
        """The run's `lr` at this step, before its schedule applies. For a method with a second stage."""
        return lr

    def restarts_optimizer(self, step: int) -> bool:
        """Whether the optimizer forgets its moments before it updates at this step, counted from 1.

        For one restart after 500 steps: `return step == 501`.
        """
        return False

    def first_stage_steps(self, max_steps: int) -> int:
        """How many steps train a first network, which is never scored.

        After them the network has its initial weights again, and a new optimizer. The modules and the state last.
        """
        return 0

    def refit_head(self, head: nn.Module, held_out: HeldOut) -> None:
        """Set the head's weights from held-out data. It is called on a copy of the network, before that is scored.

        If you define it, half of `id_valid` is set aside for it.
        """

    def for_run(self, max_steps: int) -> Self:
        """A copy with the defaults that depend on the run's length filled in. They then enter the run's key."""
        return self

    def late_options(self, max_steps: int) -> dict[str, int]:
        """Options that have no effect at first, each with the number of steps in which it has none.

        Runs that differ only in these train those steps once. With `{"weight": self.warmup_steps}`, no value of
        `weight` may change a weight, a curve or the state in the warm-up.
        """
        return {}

    def check(self, batch_size: int, environments: int) -> None:
        """Raise ValueError if the loss is undefined for such batches. It is called before anything trains.

        `batch_size` counts the examples from each of the training `environments`. For example:

            if environments < 2:
                raise ValueError("it needs two training environments")
        """


def defines(algorithm: Algorithm, hook: str) -> bool:
    return getattr(type(algorithm), hook) is not getattr(Algorithm, hook)


def reads_unlabelled(algorithm: Algorithm) -> bool:
    """The base class lacks the attribute, since pydantic would not let an option take the place of a ClassVar."""
    return getattr(algorithm, "unlabelled", None) is True


def warmup_for_run(algorithm: Algorithm, default: int, max_steps: int) -> dict[str, int]:
    """The option to change, so that a default warm-up takes no larger share of a short run than of DomainBed's."""
    if "warmup_steps" in algorithm.model_fields_set or dict(algorithm)["warmup_steps"] != default:
        return {}
    return {"warmup_steps": min(default, round(default * max_steps / DOMAINBED_STEPS))}


def require_environments(environments: int) -> None:
    if environments < 2:
        raise ValueError("it compares training environments, so it needs two or more")


def require_pairs(batch_size: int) -> None:
    if batch_size < 2:
        raise ValueError("the penalty measures spread within a batch, so it needs batch_size 2 or more")
