import math
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import nn

from ...datasets.core.errors import InputError
from ...datasets.storage.index import positions_of_each
from ..models import Network
from ..models.small import OneLogit
from .erm import ERM
from .parts import HeldOut, Shapes


class DFR(ERM):
    """Kirichenko et al. 2023, deep feature reweighting: after ERM, refit the head on group-balanced held-out data."""

    l1: float = Field(1, ge=1e-3, le=1e6)
    """The factor of the head's L1 norm, beside the summed loss on standardised features. It is the authors' 1 / C."""
    subsamples: int = Field(10, ge=1, le=1000)
    """The head is the mean of the fits to this many balanced subsamples."""
    min_group_size: int = Field(20, ge=1)
    """A group with fewer examples than this does not shrink the subsample. Its examples get more weight instead."""

    can_replay: ClassVar[bool] = True
    refit_is_stateless: ClassVar[bool] = True
    stack_options: ClassVar[set[str] | None] = {"l1", "subsamples", "min_group_size"}
    search_space: ClassVar[dict[str, Any]] = {"l1": {"loguniform": [1, 100]}}

    def build_modules(self, shapes: Shapes) -> dict[str, nn.Module]:
        network, head = shapes.network, shapes.network.head
        if type(network) is not Network or type(head) not in (nn.Linear, OneLogit) or head.bias is None:
            raise InputError("DFR needs a plain Network(body, head) whose head is one nn.Linear with a bias")
        return {}

    def refit_head(self, head: nn.Module, held_out: HeldOut) -> None:
        assert isinstance(head, nn.Linear)
        features = held_out.features.astype(np.float64)
        # The bound keeps a feature that is constant but for rounding from being magnified.
        mean, scale = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
        features = (features - mean) / scale
        subsamples = self._subsamples(held_out)
        fit = sum(self._fit(features[rows], held_out.labels[rows], weights, held_out) for rows, weights in subsamples)
        fit = np.divide(fit, len(subsamples))
        weight = fit[:, :-1] / scale
        bias = fit[:, -1] - weight @ mean
        if isinstance(head, OneLogit):
            weight, bias = np.diff(weight, axis=0), np.diff(bias)
        head.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})

    def _subsamples(self, held_out: HeldOut) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows of each, and their weights, which average 1 and give every group the same total."""
        sizes = np.bincount(held_out.groups)
        members = positions_of_each(held_out.groups)
        taken = sizes.clip(max=max(sizes.min(), self.min_group_size))
        weights = np.repeat(taken.mean() / taken, taken)
        return [
            (np.concatenate([held_out.random.permutation(rows)[: taken.max()] for rows in members]), weights)
            for _ in range(1 if (taken == sizes).all() else self.subsamples)
        ]

    def _fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, held_out: HeldOut) -> np.ndarray:
        """For each class, its weights and then its bias, from a logistic regression of it against the rest."""
        # Imported late, since it takes a second.
        from sklearn.linear_model import LogisticRegression

        def against_rest(label: int) -> np.ndarray:
            held_out.heartbeat()
            model = LogisticRegression(C=1 / self.l1, l1_ratio=1, solver="liblinear", random_state=0, max_iter=1000)
            model.fit(features, labels == label, weights)
            return np.append(model.coef_, model.intercept_)

        present, fit = np.unique(labels), np.zeros((held_out.classes, features.shape[1] + 1))
        if len(present) == 2:
            fit[present] = np.outer([-1, 1], against_rest(present[1])) / 2
        else:
            fit[present] = [against_rest(label) for label in present]
        # A class that only the test data has. This far below the others' mean, it is never predicted.
        absent = np.setdiff1d(range(held_out.classes), present)
        fit[absent] = fit[present].mean(axis=0)
        fit[absent, -1] -= math.log(len(labels))
        return fit
