"""Processor time to extract one image's features, in float32 and under `precision: auto`.

    taskset -c 0 python benchmarks/features.py

The weights and the pixels are random, which takes as long.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from harness import show

from shiftsweep.datasets.inputs import Images
from shiftsweep.trainables.backend.extraction import extract, images_in_view
from shiftsweep.trainables.models.backbones import Timm

KIND, COUNT, ROUNDS = Images((3, 224, 224)), 16, 3
BACKBONES = {"DINOv2-S": {"name": "vit_small_patch14_dinov2", "img_size": 224}, "ResNet-50": {"name": "resnet50"}}


def milliseconds(network: torch.nn.Module, width: int, mixed: bool) -> float:
    pixels = np.random.default_rng(0).integers(256, size=(COUNT, *KIND.stored_shape), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path, started = Path(folder, "features.npy"), time.process_time()
        extract(network, width, images_in_view(pixels, None, 0, None), path, torch.device("cpu"), "", mixed)
        return 1e3 * (time.process_time() - started) / COUNT


if __name__ == "__main__":
    for name, options in BACKBONES.items():
        network = Timm(**options, pretrained=False, frozen=True).extractor(KIND, None)
        width = network(KIND.example()).shape[1]
        rounds = [[milliseconds(network, width, mixed) for mixed in (False, True)] for _ in range(ROUNDS)]
        plain, mixed = map(median, zip(*rounds, strict=True))
        show(name, float32_ms=plain, auto_ms=mixed, ratio=plain / mixed)
