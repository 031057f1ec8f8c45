"""The kind of input decides what a network gets, and a new kind needs no change elsewhere."""

import numpy as np
import pytest
import torch

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.inputs import Images, InputKind, Vectors
from shiftsweep.datasets.loading.batches import Feed, training_batch
from shiftsweep.datasets.loading.samplers import Sampler


def examples_of(inputs):
    return Examples(inputs, np.zeros(len(inputs), int), np.arange(len(inputs)))


@pytest.mark.parametrize(
    ("dtype", "stored", "kind"),
    [
        (np.uint8, (6, 8, 3), Images((3, 6, 8))),
        (np.float32, (3, 6, 8), Vectors((3, 6, 8))),
        (np.uint8, (7,), Vectors((7,))),
    ],
)
def test_an_example_is_like_a_real_batch(dtype, stored, kind):
    examples, generator = examples_of(np.ones((2, *stored), dtype)), torch.get_rng_state()
    real, example = Feed()(examples), kind.example(2)
    assert (examples.kind, kind.stored_shape) == (kind, stored)
    assert (example.shape, example.dtype) == (real.shape, real.dtype)
    assert example.equal(kind.example(2))
    assert torch.get_rng_state().equal(generator)


class Codes(InputKind):
    dtype = np.dtype(np.int16)

    def for_network(self, stored):
        return stored.long()


class CodeRows(np.ndarray):
    input_kind = Codes((2,))


@pytest.mark.parametrize("resident_bytes", [0, 1000])
def test_inputs_that_name_their_kind_reach_the_network_in_its_way(resident_bytes):
    sampler = Sampler({"a": examples_of(np.int16([[1, 300], [2, 400]]).view(CodeRows))}, batch_size=None)
    batch = training_batch(sampler, None, 0, 1, Feed(resident_bytes=resident_bytes))
    assert (batch.inputs.dtype, batch.inputs.tolist()) == (torch.int64, [[1, 300], [2, 400]])
    assert batch.augmentation is None
