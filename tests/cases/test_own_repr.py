"""What a user's class prints, or calls equal, never makes one run of two."""

import pytest
from own_study import Study

BLOBS = """
import numpy as np
from pydantic import BaseModel, Field
from shiftsweep.datasets.arrays import ArrayDataset

class Shape(BaseModel):
    gap: float
    def __repr__(self): return "shape"

class Blobs(ArrayDataset):
    {members}

    def read(self):
        labels, gap = np.arange(600) % 2, getattr(self.gap, "gap", self.gap)
        inputs = np.random.default_rng(0).normal(size=(600, 4)) + gap * labels[:, None]
        return inputs, labels, np.arange(600) // 200
"""


@pytest.mark.parametrize(
    "members",
    [
        "gap: float\n    def __repr__(self): return 'Blobs'",
        "gap: float = Field(repr=False)",
        "gap: float\n    def __eq__(self, other): return True\n    def __hash__(self): return 0",
        "gap: Shape",
    ],
)
def test_two_datasets_that_look_alike_are_two_runs(tmp_path, members):
    study = Study(tmp_path)
    study.write(BLOBS.format(members=members), "blobs.py")
    study.launch(
        {
            name: {"use": "blobs.py:Blobs", "gap": {"gap": gap} if "Shape" in members else gap, "test_envs": [2]}
            for name, gap in [("Apart", 5), ("Noise", 0)]
        }
    )
    assert study.accuracy(dataset="Apart") == 100
    assert study.accuracy(dataset="Noise") == pytest.approx(50, abs=12)
