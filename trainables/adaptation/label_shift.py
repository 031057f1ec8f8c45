"""Correcting predictions for new class shares, which are estimated from the predictions themselves."""

from typing import Literal

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ..metrics.vector_scaling import fit_vector_scaling
from ..models import Network
from .base import Adapter, Stream

MAX_ROUNDS, TOLERANCE = 10_000, 1e-6
LEAST_RATIO = 1e-6
"""A class that seems absent must keep a finite logit."""


class LabelShift(Adapter):
    """It presumes that only the classes' shares have changed, and not what each class looks like.

    The probabilities are first calibrated by vector scaling on `id_valid`, since the correction is exact only for
    calibrated ones.
    """

    estimator: Literal["em", "bbse"] = "em"
    """Maximum likelihood by EM (Saerens et al. 2002), or inverting the confusion matrix (Lipton et al. 2018)."""

    def adapt(self, network: Network, stream: Stream) -> None:
        if not (validation := stream.source.validation):
            raise InputError("it compares the target's predictions with those on id_valid, but valid_fraction is 0")
        source, labels = (np.concatenate(side) for side in zip(*validation, strict=True))
        calibrate = fit_vector_scaling([(source, labels)])
        with torch.no_grad():
            target = torch.cat([network(inputs)[0] for inputs in stream]).cpu().numpy()
        source, target = (softmax(calibrate(logits), axis=1) for logits in (source, target))
        ratios = by_em(source, target) if self.estimator == "em" else by_bbse(source, labels, target)
        scales, shifts = calibrate.scales, calibrate.biases + np.log(ratios.clip(LEAST_RATIO))

        def corrected(_: nn.Module, inputs: object, outputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            logits, features = outputs
            return logits.log_softmax(dim=1) * logits.new_tensor(scales) + logits.new_tensor(shifts), features

        network.register_forward_hook(corrected)


def by_em(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each class's share of the target over its share of the source, from probabilities of shape (n, classes)."""
    before, shares = source.mean(axis=0).clip(1e-12), target.mean(axis=0)
    for _ in range(MAX_ROUNDS):
        ratios = shares / before
        shares, last = ratios * (target.T @ (1 / (target @ ratios))) / len(target), shares
        if np.abs(shares - last).sum() < TOLERANCE:
            break
    return shares / before


def by_bbse(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    """As `by_em`. What the confusion matrix cannot tell, as for a class that is never predicted, stays at 1."""
    classes = source.shape[1]
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (source.argmax(axis=1), labels), 1 / len(labels))
    predicted = np.bincount(target.argmax(axis=1), minlength=classes) / len(target)
    return (1 + np.linalg.lstsq(confusion, predicted - confusion.sum(axis=1))[0]).clip(0)
