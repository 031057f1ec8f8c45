"""Frozen batch norm on a GPU. torch's own backward pass leaves channels-last, and a copy then has to restore it."""

from typing import Any

import torch
from torch import Tensor, nn


class FrozenBatchNorm2d(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(input)
        output: Tensor = _Frozen.apply(input, self.weight, self.bias, self.running_mean, self.running_var, self.eps)
        return output


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(images, weight, mean, var)
        ctx.eps = eps
        return nn.functional.batch_norm(images, mean, var, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, mean, var = ctx.saved_tensors
        inverse = (var + ctx.eps).rsqrt()
        _, *of_parameters = torch.ops.aten.native_batch_norm_backward(
            grad, images, weight, mean, var, mean, inverse, False, ctx.eps, [False, True, True]
        )
        return grad * (weight * inverse).view(-1, 1, 1), *of_parameters, None, None, None


def use_where_frozen(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.BatchNorm2d and layer.affine and layer.track_running_stats:
            layer.__class__ = FrozenBatchNorm2d
