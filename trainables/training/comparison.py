"""Comparing a fast path's pass with the plain one, from the same weights, state, batch and random draws."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .trainer import Pass, RunTrainer, put_back

FIRST_COMPARED_STEPS = 4
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6
"""Of the norm of a term, a state, all buffers or the whole gradient."""
NUDGES = (1e-6, 3e-6, 3e-6, *[1e-5] * 5)
"""The shares by which the weights are moved, each in a random direction and its opposite. One rounding is 6e-8."""
COARSE_NUDGES = (1e-5, 1e-4, 3e-4, 1e-3, 1e-3)
"""For bfloat16 and TF32, whose own rounding would hide smaller ones."""
NUDGE_MARGIN = 4
"""A gap is put down to rounding if it is at most this times the effect of a nudge."""


class FastPathDiffers(Exception):
    """A fast path's step is not the plain step. Those since the last comparison may be wrong too."""


def difference(
    trainer: RunTrainer, fast: Pass, plain: Pass, make_plain: Callable[[], None], is_coarse: bool = False
) -> str | None:
    """The name of something in which they differ by more than rounding. `make_plain` makes `plain` again.

    Rounding alone can open a wide gap, as when it tips a ReLU or a large weight multiplies it. A gap therefore counts
    only if the plain pass is much less sensitive than that to the last digits of the weights.
    """
    ours, expected = _parts(fast), _parts(plain)
    if odd := ours.keys() ^ expected.keys():
        return min(odd)
    gaps = {name: _gap(ours[name], part) for name, part in expected.items()}
    gaps = {name: gap for name, gap in gaps.items() if gap and not gap <= _tolerance(expected[name])}
    nudged = map(_parts, _nudged_passes(trainer, make_plain, COARSE_NUDGES if is_coarse else NUDGES))
    while gaps and (other := next(nudged, None)):
        gaps = {
            name: gap
            for name, gap in gaps.items()
            if gap > NUDGE_MARGIN * _gap(other.get(name, expected[name]), expected[name])
        }
    return next(iter(gaps), None)


def same_update(start: Sequence[Tensor], fast: Sequence[Tensor], plain: Sequence[Tensor]) -> bool:
    """Of the weights, from the same gradients and moments. Adam would magnify the rounding of two passes' gradients."""
    origin = _joined(start)
    expected = _joined(plain) - origin
    return _gap(_joined(fast) - origin, expected) <= _tolerance(expected)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten().float() for each in tensors]) if tensors else torch.zeros(0)


def _parts(result: Pass) -> dict[str, Tensor]:
    gradients = zip(result.weights, result.gradients, strict=True)
    return {
        **result.terms,
        **{f"state[{name!r}]": value for name, value in result.state.items() if isinstance(value, Tensor)},
        "gradient": _joined([torch.zeros_like(weight) if grad is None else grad for weight, grad in gradients]),
        "buffers": _joined(result.buffers),
    }


def _gap(one: Tensor, other: Tensor) -> float:
    """It is 0 if both have diverged, which is left to the readouts."""
    if one.shape != other.shape:
        return math.inf
    if math.isfinite(gap := float((one.detach().double() - other.detach().double()).norm())):
        return gap
    return math.inf if one.isfinite().all() or other.isfinite().all() else 0


def _tolerance(expected: Tensor) -> float:
    size = float(expected.detach().double().norm())
    return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * size if math.isfinite(size) else 0


def _nudged_passes(trainer: RunTrainer, make_plain: Callable[[], None], nudges: Sequence[float]) -> Iterator[Pass]:
    weights, generator = trainer.weights(), torch.Generator().manual_seed(0)
    for nudge in nudges:
        moves = [nudge * each * torch.randn(each.shape, generator=generator).to(each) for each in weights]
        for sign in (1, -1):
            put_back(trainer.parameters, [weight + sign * move for weight, move in zip(weights, moves, strict=True)])
            try:
                result = trainer.try_pass(make_plain)
            finally:
                put_back(trainer.parameters, weights)
            yield result
