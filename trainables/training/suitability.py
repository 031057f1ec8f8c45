"""Checks that need the data or the network. They refuse runs that would train but give a misleading number."""

import numpy as np
from torch import nn

from ...datasets.base import Examples, Splits
from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.inputs import Vectors
from ...datasets.loading.samplers import Sampler
from ..models.backbones import frozen_backbone
from ..models.base import Network, require_channels_first
from ..spec import Spec


def check_data(spec: Spec, splits: Splits, sampler: Sampler, classes: list[str]) -> None:
    trained, tested = (
        {label for examples in splits.get(split, {}).values() for label in np.unique(examples.labels).tolist()}
        for split in ("id_train", "ood_test")
    )
    if tested and trained.isdisjoint(tested):
        names = [", ".join(classes[label] for label in sorted(labels)[:10]) for labels in (tested, trained)]
        raise InputError(
            f"no class of the test environments ({names[0]}) is among those that train ({names[1]}). "
            "Give each class one name in all environments."
        )
    try:
        spec.algorithm.check(sampler.smallest_part, sampler.parts_per_step)
    except ValueError as error:
        raise InputError(str(error)) from None
    if spec.algorithm.needs_every_environment and sampler.leaves_some_out:
        raise InputError(f"it needs all {len(sampler.pools)} groups at each step, so raise `batch_size`")


def check_images(spec: Spec, examples: Examples) -> None:
    """The examples as the dataset gives them, before a frozen backbone turns them into features."""
    sample, kind = examples.take(slice(16)), examples.kind
    if spec.settings.augment and not kind.can_augment:
        raise InputError(f"`augment` needs grey or RGB images, but an example has shape {kind.shape}")
    if spec.model.weights_name() and getattr(spec.model, "pretrained", False) and isinstance(kind, Vectors):
        low, high = sample.inputs.min(), sample.inputs.max()
        if len(kind.shape) == 3 and not -0.1 <= low <= high <= 1.1:
            raise InputError(
                f"a pretrained network standardises pixels from 0 to 1 itself, but these run from {low:g} to "
                f"{high:g}. Save the images as uint8, or scale them to that range"
            )


def check_network(spec: Spec, network: Network, shape: tuple[int, ...]) -> None:
    if not isinstance(network, Network):
        raise InputError(f"{type(spec.model).__name__}.build must return a Network(body, head)")
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.in_channels == shape[0]:
        require_channels_first(shape)
    learns_features = type(network) is not Network or any(p.requires_grad for p in network.body.parameters())
    is_frozen = bool(frozen_backbone(spec.model))
    if spec.algorithm.needs_learned_features and not learns_features:
        raise InputError(
            f"{type(spec.algorithm).__name__} penalises the features, but this model learns none, so that penalty "
            "would do nothing. Give the model a hidden layer" + ", with `head: {use: mlp, depth: 1}`" * is_frozen
        )
    # A model of the user's own may load its weights in `build`.
    is_random = is_frozen or (not spec.model.weights_name() and is_built_in(type(spec.model)))
    if spec.algorithm.needs_pretrained_weights and is_random:
        has_option = "random_start" in type(spec.algorithm).model_fields
        trained, cure = (
            ("the head", "Fine-tune the backbone") if is_frozen else ("this model", "Use a pretrained model")
        )
        raise InputError(
            f"{type(spec.algorithm).__name__} builds on pretrained weights, but {trained} starts from random ones. "
            f"{cure}{', or set `random_start: true` in the algorithm' if has_option else ''}"
        )
