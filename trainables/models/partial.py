"""Training only a part of a pretrained network: LoRA's adapters, or its last blocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.core.options import Options, Texts
from .base import BATCH_NORM, Network

ATTENTION_LAYERS = (
    *(("query", "value"), ("q_lin", "v_lin"), ("q_proj", "v_proj"), ("query_proj", "value_proj"), ("q", "v")),
    *(("qkv",), ("Wqkv",), ("c_attn",), ("in_proj_weight",)),
)
"""What networks call attention's query and value, or the one layer that computes them with the key."""
CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
ADAPTER = "default"
Weights = dict[str, Tensor]


class Lora(Options):
    """Hu et al. 2022: a fixed layer's weights W act as W + (alpha / rank) B A, and only B and A train."""

    rank: int = Field(default=8, ge=1, le=1024)
    """The rows of A."""
    alpha: float | None = Field(default=None, gt=0)
    """By default the rank, so that B A is not scaled."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """The share of A's inputs that are dropped in training."""
    layers: Texts | None = None
    """How the names of the adapted layers end. By default, attention's query and value."""


class PartlyTrained(nn.Sequential):
    """A body whose state dict leaves out what stays as it was pretrained."""

    fixed: frozenset[str] = frozenset()

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        state = super().state_dict(*arguments, **options)
        for name in self.fixed:
            del state[options.get("prefix", "") + name]
        return state

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        state, prefix = arguments[:2]
        for name, layer in _adapted_layers(self):
            _set_merged(layer, state.get(f"{prefix}{name}.merged_product"))
        own = super().state_dict()
        for name in self.fixed:
            state.setdefault(prefix + name, own[name])
        super()._load_from_state_dict(*arguments, **options)


def with_lora(network: Network, lora: Lora) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    backbone = network.body.requires_grad_(False)
    # A convolution or a linear layer is named without its `.weight`.
    weights = [name.removesuffix(".weight") for name, each in backbone.named_parameters() if each.ndim in (2, 4)]

    def ending_in(end: str) -> list[str]:
        return [name for name in weights if f".{name}".endswith(f".{end}")]

    ends = lora.layers or next((ends for ends in ATTENTION_LAYERS if all(map(ending_in, ends))), None)
    if not ends or not all(map(ending_in, ends)):
        known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in weights))
        problem = f"no layer {min(ends, key=ending_in)!r}" if ends else "no attention that `lora` knows"
        raise InputError(f"this network has {problem}. In `lora: {{layers: [NAME]}}`, name some of: {known}")
    layers, targets = dict(backbone.named_modules()), [name for end in ends for name in ending_in(end)]
    try:
        config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha or lora.rank,  # type: ignore[arg-type]
            lora_dropout=lora.dropout,
            target_modules=[name for name in targets if name in layers],
            target_parameters=[name for name in targets if name not in layers],
        )
        inject_adapter_in_model(config, backbone, ADAPTER)
    except ValueError as error:
        raise InputError(f"peft cannot adapt {', '.join(ends)}: {str(error)[-300:]}") from None
    _store_only_what_trains(network)


def with_last_blocks(network: Network, count: int, example: Tensor) -> None:
    """Whatever the input of the first trained block depends on is fixed. So the layers after the last block train."""
    blocks = _blocks(network.body)
    if count > len(blocks):
        raise InputError(f"`trainable_blocks` is {count}, but this network has {len(blocks)} blocks")
    sums: list[Tensor] = []

    def note(block: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        sums.extend(each.sum() for each in (*arguments, *options.values()) if getattr(each, "requires_grad", False))

    weights = [weight for weight in network.body.parameters() if weight.requires_grad]
    with torch.enable_grad(), blocks[-count].register_forward_pre_hook(note, with_kwargs=True):
        network.body.eval()(example)
    for weight, gradient in zip(weights, torch.autograd.grad(sums, weights, allow_unused=True), strict=True):
        weight.requires_grad_(gradient is None)
    _store_only_what_trains(network)


def _blocks(part: nn.Module) -> list[nn.Module]:
    """The innermost members of a list of layers that are more than a layer and its norm."""
    found = []
    for child in part.children():
        weighted = [each for each in child.modules() if any(w.ndim > 1 for w in each.parameters(recurse=False))]
        is_block = isinstance(part, CONTAINERS) and not isinstance(child, CONTAINERS) and len(weighted) > 1
        found += _blocks(child) or [child] * is_block
    return found


def _store_only_what_trains(network: Network) -> None:
    body = network.body = PartlyTrained(*network.body.children())
    changing = {name for name, weight in body.named_parameters(remove_duplicate=False) if weight.requires_grad}
    for name, layer in body.named_modules():
        if isinstance(layer, BATCH_NORM) and not network.freeze_bn:
            changing.update(dict(layer.named_buffers(name)))
    body.fixed = frozenset(body.state_dict().keys() - changing)


def load_under_adapters(backbone: nn.Module, pretrained: Mapping[str, Tensor]) -> None:
    """peft moves an adapted layer to `base_layer`."""
    own = backbone.state_dict()
    names = {name.replace("base_layer.", ""): name for name in own if ".lora_" not in name}
    adapters = {name: value for name, value in own.items() if ".lora_" in name}
    backbone.load_state_dict(adapters | {names.get(name, name): value for name, value in pretrained.items()})


def merged(network: Network, weights: Weights) -> Weights:
    """The same function, in weights that can be averaged. The mean of B times the mean of A is not the mean of B A.

    Each product becomes the entry `merged_product`, and B zero. A `network` with adapters is left with `weights`.
    """
    if not (layers := dict(_adapted_layers(network))):
        return weights
    network.load_state_dict(weights)
    products = {f"{name}.merged_product": _product(layer).cpu() for name, layer in layers.items()}
    return {name: torch.zeros_like(each) if ".lora_B." in name else each for name, each in weights.items()} | products


def as_plain_layers(network: nn.Module) -> None:
    """In place. Each adapter is added to its layer's weights and removed, and the state dict is whole again."""
    for body in [each for each in network.modules() if isinstance(each, PartlyTrained)]:
        for name, layer in reversed(list(_adapted_layers(body))):
            layer.merge()
            body.set_submodule(name, layer.base_layer)
        body.fixed = frozenset()


def weights_to_average(network: Network, parameters: Sequence[Tensor]) -> Sequence[Tensor]:
    """Its trained `parameters`, and then each adapter's product."""
    return [*parameters, *(_product(layer) for _, layer in _adapted_layers(network))]


@torch.no_grad()
def load_average(network: Network, parameters: Sequence[Tensor], means: Sequence[Tensor]) -> None:
    """`means` are those of `weights_to_average`."""
    for parameter, mean in zip(parameters, means[: len(parameters)], strict=True):
        parameter.copy_(mean)
    for (_, layer), mean in zip(_adapted_layers(network), means[len(parameters) :], strict=True):
        _set_merged(layer, mean)
        layer.lora_B[ADAPTER].weight.zero_()


def _adapted_layers(part: nn.Module) -> Iterator[tuple[str, Any]]:
    # Most networks have none, and an average asks at every step.
    if isinstance(part.body if isinstance(part, Network) else part, PartlyTrained):
        yield from ((name, layer) for name, layer in part.named_modules() if hasattr(layer, "lora_B"))


@torch.no_grad()
def _product(layer: Any) -> Tensor:
    product = layer.get_delta_weight(ADAPTER)
    return product if getattr(layer, "merged_product", None) is None else product + layer.merged_product


@torch.no_grad()
def _set_merged(layer: Any, product: Tensor | None) -> None:
    """Make the fixed weight the pretrained one plus this. The layer's state dict then holds it."""
    if product is None and not hasattr(layer, "pretrained"):
        return
    weight = getattr(layer.base_layer, getattr(layer, "parameter_name", "weight"))
    if not hasattr(layer, "pretrained"):
        layer.register_buffer("pretrained", weight.clone(), persistent=False)
    layer.register_buffer("merged_product", None if product is None else product.to(weight, copy=True))
    weight.copy_(layer.pretrained if product is None else layer.pretrained + layer.merged_product)
