"""PseudoCal: a temperature for the target, fitted on blends of its inputs in place of labelled ones."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ..metrics.temperature import fit_temperature
from ..models import Network
from .base import Adapter, Stream


class PseudoCal(Adapter):
    """Hu et al. 2024. It changes no predicted class, and needs no source data.

    A blend of two inputs is labelled with the class that is predicted for the larger part. It presumes that the
    network errs on blends about as it does on the target.
    """

    share: float = Field(0.65, gt=0.5, lt=1)
    """Of the larger part in a blend."""
    blend: Literal["inputs", "features"] = "inputs"
    """With `features`, what the head reads is blended. That is not the published method, but also works on text."""

    @torch.no_grad()
    def adapt(self, network: Network, stream: Stream) -> None:
        blends, labels = [], []
        for inputs in stream:
            if self.blend == "inputs" and (stream.of_features or not inputs.is_floating_point()):
                raise InputError(
                    "it blends inputs, which text and a frozen backbone do not allow. For a variant that blends "
                    "features, write `adapt: {use: pseudocal, blend: features}`"
                )
            logits, features = network(inputs)
            parts, classes = inputs if self.blend == "inputs" else features, logits.argmax(dim=1)
            # The stream's order is random, so the input before is a random other.
            if (differ := classes != classes.roll(1)).any():
                mixed = parts.roll(1, dims=0).lerp(parts, self.share)[differ]
                blends.append((network(mixed) if self.blend == "inputs" else network.outputs_from(mixed))[0])
                labels.append(classes[differ])
        stream.kept = sum(map(len, labels))
        if not labels:
            return
        temperature = fit_temperature([(torch.cat(blends).cpu().numpy(), torch.cat(labels).cpu().numpy())])

        def scaled(_: nn.Module, inputs: object, outputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return outputs[0] / temperature, outputs[1]

        network.register_forward_hook(scaled)
