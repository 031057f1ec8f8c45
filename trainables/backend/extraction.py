"""Passing an array of images or tokens through a frozen backbone, into a file that an interrupted pass continues."""

import os
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from ...datasets.base import Examples
from ...datasets.core.process import usable_cores
from ...datasets.core.streams import stream_seed
from ...datasets.inputs import Augmentation, Inputs
from ...datasets.storage.folders import require_room_in_cache
from ..models import Network
from ..models.base import image_chunk
from .body import precision_for
from .engine import running

BLOCK_ROWS = 1024
"""A pass continues at a multiple of this, so an image has the same batch however often the pass was interrupted."""
CHUNK_PIXELS, MAX_CHUNK = 8 * 224 * 224, 64
FEATURE_BYTES = 4


def images_in_view(
    images: Inputs, contents: np.ndarray | None, view: int, augmentation: Augmentation | None
) -> Examples:
    """View 0 is clean. In each later one, an image has one fixed augmentation, the same for every seed."""
    rows = np.arange(len(images))
    if not (view and augmentation):
        return Examples(images, rows, rows)
    return Examples(images, rows, rows, stream_seed(0, "cached view", view), augmentation, all_contents=contents)


def extract(
    backbone: nn.Module, width: int, images: Examples, path: Path, device: torch.device, title: str, mixed: bool = False
) -> None:
    """Complete the .npy file at `path`. Each batch runs on one thread, so the number of cores changes no bit."""
    chunk = min(image_chunk(images.kind.shape, CHUNK_PIXELS), MAX_CHUNK)
    # Without a head, what an engine takes for logits are the features.
    network = Network(backbone, nn.Identity())
    network.is_built_in = True
    precision = precision_for("auto", images.kind) if mixed else "float32"
    path.touch()
    with path.open("r+b") as file, running(network, device, precision, chunk, usable_cores()) as engine:
        done = _continue(file, len(images), width)
        require_room_in_cache(path.parent, (len(images) - done) * width * FEATURE_BYTES, "the frozen features")
        with tqdm(desc=title, total=len(images), initial=done, unit=" examples", disable=None, leave=False) as bar:
            for start in range(done, len(images), BLOCK_ROWS):
                for features in engine.logit_batches(images.take(slice(start, start + BLOCK_ROWS))):
                    file.write(features.tobytes())
                    bar.update(len(features))
                file.flush()
                os.fsync(file)


def _continue(file: IO[bytes], rows: int, width: int) -> int:
    """Leave the file open after its last whole block, and return how many rows it then has."""
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
    header, row_bytes = file.tell(), width * FEATURE_BYTES
    done = (file.seek(0, os.SEEK_END) - header) // row_bytes // BLOCK_ROWS * BLOCK_ROWS
    file.truncate(file.seek(header + done * row_bytes))
    return done
