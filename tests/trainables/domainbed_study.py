"""A user's file for test_against_domainbed.py: data, a model, and an algorithm that writes down what a run is given."""

import json
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

from shiftsweep.datasets.arrays import ArrayDataset
from shiftsweep.trainables.algorithms import ALGORITHMS, ERM
from shiftsweep.trainables.models import Model, Network

SHAPE, CLASSES, WIDTH = (1, 4, 4), 4, 16
LAYER_KINDS = (nn.Linear, nn.Conv2d, nn.Embedding, nn.GroupNorm, nn.BatchNorm1d, nn.BatchNorm2d)


def layers_of(*modules):
    """By kind and position. The two sides name their layers differently, but build those of one kind in one order."""
    parts = [part for module in modules for part in module.modules()]
    return {
        (kind.__name__, position): layer
        for kind in LAYER_KINDS
        for position, layer in enumerate(part for part in parts if isinstance(part, kind))
    }


class Patterns(ArrayDataset):
    """A pattern for each class, under the brightness and noise of each environment, so that no penalty is near 0."""

    def read(self):
        random = np.random.default_rng(0)
        # Unequal, for Mixup on full batches.
        environments = np.repeat(range(4), [400, 300, 350, 50])
        # The last class is rare, so that a small batch lacks it.
        labels = random.choice(CLASSES, len(environments), p=[0.3, 0.3, 0.28, 0.12])
        patterns = random.uniform(0, 150, (CLASSES, *SHAPE[1:], 1))[labels]
        shift = environments[:, None, None, None]
        images = patterns + 35 * shift + (10 + 25 * shift) * random.normal(size=patterns.shape)
        return images.clip(0, 255).astype(np.uint8), labels, environments


class WithBatchNorm(Model):
    def build(self, shape, classes):
        # A bias before batch norm has a gradient of pure rounding, whose sign MLDG's trial step would follow.
        first = nn.Linear(math.prod(shape), WIDTH, bias=False)
        body = nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(WIDTH), nn.ReLU())
        return Network(body, nn.Linear(WIDTH, classes))


class Recorder(ERM):
    """Saves the initial weights, batches and generators that the algorithm `of` gets under the same seed.

    It is a run of its own, so that the compared run is the built-in class with no hook of ours in it.
    """

    of: str
    options_json: str
    folder: str

    def recorded(self):
        return ALGORITHMS[self.of](**json.loads(self.options_json))

    def adapt_network(self, shapes):
        return self.recorded().adapt_network(shapes)

    def build_modules(self, shapes):
        return self.recorded().build_modules(shapes)

    def train_step(self, trainer, batch):
        if trainer.number == 1:
            layers = layers_of(trainer.network, trainer.modules)
            torch.save({name: layer.state_dict() for name, layer in layers.items()}, Path(self.folder) / "start.pt")
        batches = list(zip(batch.inputs.split(batch.sizes), batch.labels.split(batch.sizes), strict=True))
        torch.save((batches, trainer.random, torch.get_rng_state()), Path(self.folder) / f"{trainer.number}.pt")
        super().train_step(trainer, batch)
