"""Which fast paths an algorithm may take. The same declarations decide that for a built-in class and for a user's.

A promise, such as `can_replay`, holds only for the class whose body makes it, since a subclass may break it. A need,
such as `whole_graph`, is inherited. `check_algorithm` tests both.
"""

from dataclasses import dataclass

from ...datasets.core.errors import InputError
from .base import Algorithm, defines, reads_unlabelled


@dataclass(frozen=True)
class Traits:
    chunks: bool
    """The network may take the batch in chunks."""
    one_pass: bool
    """A step is one pass of the drawn batch, through the model's own network, for its logits and features."""
    replay: bool
    """That pass may be replayed as a graph, with the loss."""
    stack_options: frozenset[str] | None
    """The options that may differ within a stack. None if its runs do not stack."""
    late_options: dict[str, int]
    """Runs that differ only in these options share so many first steps."""
    any_length: bool
    """A longer run may continue a shorter one."""
    shares_readouts: bool
    """Runs that differ only in their step rule or average may share one training."""


def traits_of(algorithm: Algorithm, max_steps: int) -> Traits:
    """Raises InputError for a declaration that makes no sense."""
    promised = vars(type(algorithm))
    changes_pass = any(defines(algorithm, hook) for hook in ("train_step", "transform_batch", "adapt_network"))
    one_pass = not (changes_pass or algorithm.whole_graph or algorithm.needs_layers or reads_unlabelled(algorithm))
    return Traits(
        chunks=not algorithm.whole_graph,
        one_pass=one_pass,
        replay=one_pass and "can_replay" in promised and algorithm.can_replay,
        stack_options=_stack_options(algorithm) if "stack_options" in promised else None,
        late_options=_late_options(algorithm, max_steps) if "late_options" in promised else {},
        any_length=not (
            algorithm.reads_max_steps or algorithm.first_stage_steps(max_steps) or _may_hide_length(algorithm)
        ),
        shares_readouts=not defines(algorithm, "refit_head")
        or ("refit_is_stateless" in promised and algorithm.refit_is_stateless),
    )


def kept_beside_options(algorithm: Algorithm) -> set[str]:
    """The names of its private attributes and cached properties."""
    return {*vars(algorithm), *(algorithm.__pydantic_private__ or ())} - type(algorithm).model_fields.keys()


def _stack_options(algorithm: Algorithm) -> frozenset[str] | None:
    if algorithm.stack_options is None or algorithm.whole_graph or defines(algorithm, "train_step"):
        return None
    if reads_unlabelled(algorithm):
        return None
    # One batch serves the whole stack.
    if defines(algorithm, "transform_batch"):
        return frozenset()
    return frozenset(name for name in algorithm.stack_options if isinstance(getattr(algorithm, name), int | float))


def _late_options(algorithm: Algorithm, max_steps: int) -> dict[str, int]:
    kind, late = type(algorithm), algorithm.late_options(max_steps)
    if not isinstance(late, dict) or not all(isinstance(steps, int) for steps in late.values()):
        raise InputError(f"{kind.__name__}.late_options must return {{option: number of steps}}")
    if unknown := late.keys() - kind.model_fields.keys():
        raise InputError(f"{kind.__name__}.late_options names {min(unknown)!r}, which is not one of its options")
    return late


def _may_hide_length(algorithm: Algorithm) -> bool:
    """What `for_run` puts into the key tells two lengths apart. What it keeps elsewhere does not."""
    if not defines(algorithm, "for_run"):
        return False
    given = {name for name, value in algorithm if value is not None}
    return bool(kept_beside_options(algorithm) or given - algorithm.options().keys())
