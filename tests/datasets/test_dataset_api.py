"""What the docstrings of `Dataset` promise, and how cache entries are named."""

import doctest

import pytest

from shiftsweep.datasets import arrays, base
from shiftsweep.datasets.builtin.rotated import RotatedDigits
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables.code_tracking.user_code import Source

DEFAULT_LAYOUT = """
import numpy as np
from shiftsweep.datasets.base import Dataset
from shiftsweep.datasets.storage.index import write_index

class Own(Dataset):
    def environments(self):
        return ["a", "b"]

    def identity(self, folders):
        return "constant"

    def write(self, folders, entry):
        np.save(entry / "inputs.npy", np.float32([[1], [2], [3]]))
        write_index(entry, ["no", "yes"], ["yes", "no", "no"], ["b", "a", "b"])
"""


@pytest.fixture
def folders(tmp_path):
    return Folders(tmp_path / "data", tmp_path / "cache")


@pytest.mark.parametrize("module", [base, arrays])
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_a_built_in_dataset_keeps_its_cache_entry_when_its_class_moves(folders, monkeypatch):
    entry = RotatedDigits().prepare(folders, [], [])
    monkeypatch.setattr(RotatedDigits, "__module__", "shiftsweep.datasets.elsewhere")
    assert RotatedDigits().prepare(folders, [], []) == entry


def test_a_user_s_dataset_is_decoded_again_when_its_file_changes(folders):
    for text, expected in [(DEFAULT_LAYOUT, [[1], [3]]), (DEFAULT_LAYOUT.replace("[3]", "[4]"), [[1], [4]])]:
        dataset = Source("own.py", text).load().Own()
        examples = dataset.load(dataset.prepare(folders, [], []), 0).environments["b"]
        assert (examples.inputs.tolist(), examples.labels.tolist()) == (expected, [1, 0])


def test_local_copies_in_the_data_folder_come_before_those_in_the_cache(folders):
    copies = [folders.data / "set/file", folders.data / "file", folders.cache / "data/set/file"]
    for path in copies:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert folders.find("set/file", "absent", "set", "file") == copies
