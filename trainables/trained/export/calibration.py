"""The calibrators as torch modules, from which a graph can be traced. Each takes and gives float64 logits."""

import numpy as np
import torch
from torch import Tensor, nn

from ....datasets.core.errors import InputError
from ...metrics.calibrators import Calibrator, TemperatureScaling
from ...metrics.isotonic import Isotonic
from ...metrics.vector_scaling import VectorScaling
from ...store.files import Json


class _Temperature(nn.Module):
    def __init__(self, fitted: TemperatureScaling) -> None:
        super().__init__()
        self.temperature = nn.Buffer(torch.tensor(fitted.temperature, dtype=torch.float64))

    def forward(self, logits: Tensor) -> Tensor:
        return logits / self.temperature


class _Vector(nn.Module):
    def __init__(self, fitted: VectorScaling) -> None:
        super().__init__()
        self.scales, self.biases = nn.Buffer(torch.tensor(fitted.scales)), nn.Buffer(torch.tensor(fitted.biases))

    def forward(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=1) * self.scales + self.biases


class _Isotonic(nn.Module):
    """ONNX cannot search a sorted list, so each probability finds its piece of the curve by bisection."""

    def __init__(self, fitted: Isotonic) -> None:
        super().__init__()
        self.examples, self.halvings = fitted.examples, max(len(knots) for knots, _ in fitted.curves).bit_length()
        length = 2**self.halvings
        # Each curve goes on level, to knots that no probability reaches.
        knots = [np.append(each, 2 + np.arange(length - len(each))) for each, _ in fitted.curves]
        values = [np.pad(each, (0, length - len(each)), mode="edge") for _, each in fitted.curves]
        self.knots, self.values = (nn.Buffer(torch.tensor(np.concatenate(each))) for each in (knots, values))
        self.starts = nn.Buffer(length * torch.arange(len(knots)))

    def forward(self, logits: Tensor) -> Tensor:
        probabilities = logits.log_softmax(dim=1).exp()
        piece = self.starts.expand_as(probabilities)
        for halving in reversed(range(self.halvings)):
            piece = torch.where(self.knots[piece + 2**halving] <= probabilities, piece + 2**halving, piece)
        share = ((probabilities - self.knots[piece]) / (self.knots[piece + 1] - self.knots[piece])).clamp(min=0)
        regressed = self.values[piece] + share * (self.values[piece + 1] - self.values[piece])
        totals = regressed.sum(dim=1, keepdim=True)
        normalised = torch.where(totals > 0, regressed / totals, probabilities)
        further = (1 / len(self.starts) + probabilities) / 2
        return ((self.examples * normalised + further) / (self.examples + 1)).log()


def as_module(calibrator: Calibrator) -> nn.Module:
    match calibrator:
        case TemperatureScaling():
            return _Temperature(calibrator)
        case VectorScaling():
            return _Vector(calibrator)
        case Isotonic():
            return _Isotonic(calibrator)
    raise InputError("this calibrator cannot be exported. Choose another, such as `temperature`")


def described_calibrator(calibrator: Calibrator) -> Json:
    if isinstance(calibrator, TemperatureScaling):
        return {"name": "temperature", "temperature": calibrator.temperature}
    return {"name": "vector" if isinstance(calibrator, VectorScaling) else "isotonic"}
