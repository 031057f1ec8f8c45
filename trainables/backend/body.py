"""How a network's body is run: in fewer digits, with frozen batch norm folded in, or compiled.

The body is nearly all of a step's arithmetic, and knows nothing of the algorithm, its options, the learning rate or the
seed. One compilation therefore serves a whole sweep. The head and the loss always run as written, in float32.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import IntEnum
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...datasets.inputs import InputKind, Vectors
from .devices import is_fast_in_bfloat16
from .frozen_norm import folded

HEAVY_LAYERS = (nn.Conv2d, nn.Conv3d, nn.Embedding, nn.MultiheadAttention)
"""A convolutional network or a transformer has one of these."""
COMPILER_OPTIONS: dict[str, Any] = {"fallback_random": True}
"""Dropout then draws what it draws in the plain body."""


class Form(IntEnum):
    """Each includes the one before."""

    PLAIN = 0
    FOLDED = 1
    COMPILED = 2


def is_heavy(body: nn.Module) -> bool:
    return any(isinstance(layer, HEAVY_LAYERS) for layer in body.modules())


def precision_for(asked: str, kind: InputKind) -> str:
    """Fewer digits hold a pixel or a token, but could lose the detail of other inputs, such as a weak signal."""
    keeps_all = (asked == "auto" and isinstance(kind, Vectors)) or (asked == "float32" and not kind.fits_tf32)
    return "strict_float32" if keeps_all else asked


def body_dtypes(body: nn.Module, device: torch.device, precision: str) -> tuple[torch.dtype | None, torch.dtype | None]:
    """For training and for scoring. None is float32."""
    if precision == "auto" and is_fast_in_bfloat16(device) and is_heavy(body):
        # float16 has three more bits. Gradients would underflow in it, and few CPUs are fast at it.
        return torch.bfloat16, torch.float16 if device.type == "cuda" else torch.bfloat16
    return torch.bfloat16 if precision == "bfloat16" else None, None


def run_as(
    body: nn.Module, form: Form, dtype: torch.dtype | None, device: torch.device
) -> AbstractContextManager[None]:
    """Within the block, that is how any thread's call of `body` runs, whatever network makes the call."""
    if not (form or dtype):
        return nullcontext()
    if dtype and device.type == "cpu":
        _keep_group_norm_in_float32()
    forward = (folded(body) if form else body).forward
    return _with_forward(body, partial(_compiled() if form is Form.COMPILED else _run, forward, dtype, device.type))


@cache
def _keep_group_norm_in_float32() -> None:
    """As CUDA's autocast does. The CPU's kernel for bfloat16 takes up to ten times as long."""
    torch.library.register_autocast("aten::group_norm", "cpu", torch.float32)


@contextmanager
def _with_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own:
            vars(module)["forward"] = own


def _run(forward: Callable[..., Any], dtype: torch.dtype | None, device: str, *inputs: Any, **options: Any) -> Any:
    if dtype is None:
        return forward(*inputs, **options)
    # A CUDA graph would go on reading cached casts of the weights.
    with torch.autocast(device, dtype, cache_enabled=False):
        outputs = forward(*inputs, **options)
    return outputs.float() if isinstance(outputs, Tensor) else tree_map_only(Tensor, _in_float32, outputs)


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


@cache
def _compiled() -> Callable[..., Any]:
    """torch keeps what it has compiled for the life of this process, and on disk for the node's other processes."""
    return torch.compile(_run, options=COMPILER_OPTIONS)
