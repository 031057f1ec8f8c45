"""The short cuts of a small model's step change no bit."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.core.streams import stream
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.trainables.algorithms import OptimizerOptions
from shiftsweep.trainables.models import MLP
from shiftsweep.trainables.settings import Settings
from shiftsweep.trainables.training.optimizers import forget_moments, make_optimizer, start_moments, step_without_hooks


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_a_step_without_hooks_is_the_optimizer_s_own(name):
    """Parameters join late, skip steps and lose their moments, in groups with options of their own."""
    torch.manual_seed(0)
    parts = MLP(width=4).build((3,), 2), nn.ModuleDict({"critic": nn.Linear(3, 1)})
    options = {"critic": OptimizerOptions(weight_decay=0.5, betas=(0.5, 0.7))}
    settings, ends = Settings(optimizer=name, weight_decay=0.1), []
    for is_ours in (True, False):
        optimizer, _ = make_optimizer(*copy.deepcopy(parts), options, settings, torch.device("cpu"))
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        torch.manual_seed(1)
        for step in range(1, 30):
            optimizer.param_groups[0]["lr"] = 0.1 / step
            for weight in weights:
                weight.grad = torch.randn_like(weight) if torch.rand(()) < 0.6 else None
            if is_ours:
                if step == 15:
                    forget_moments(optimizer)
                start_moments(optimizer)
                step_without_hooks(optimizer)
            else:
                if step == 15:
                    optimizer.state.clear()
                for group in optimizer.param_groups if name == "sgd" else []:
                    group["fused"] = False
                optimizer.step()
        ends.append(nn.utils.parameters_to_vector(weights))
    torch.testing.assert_close(*ends, rtol=0, atol=1e-6 if name == "sgd" else 0)


def test_drawing_ahead_leaves_each_batch_to_its_own_stream():
    sampler = Sampler({"a": Examples(np.zeros((50, 1)), np.zeros(50), np.arange(50))}, batch_size=4)
    for seed, step in [(0, 1), (0, 2), (1, 2), (0, 32), (0, 33), (0, 34), (0, 2), (0, 2)]:
        [part] = sampler.draw(seed, step)
        np.testing.assert_array_equal(part.pieces[0].rows, stream(seed, "batch", "a", step).integers(50, size=4))
