"""What a transform works with: the finished runs that a run is derived from, and a network to load and score."""

import io
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from ...datasets.storage.scratch import gathered, scratch_file
from ..models import Network
from ..store.files import json_bytes, parse_json
from ..store.layout import RunFile
from ..store.records import History, Record, State
from ..store.writer import Writer
from ..training.evaluation import Diverged, Evaluator, Predictions
from ..training.setup import Setup
from ..training.state import Weights, copy_weights
from .outputs import RunOutputs, save_predictions
from .transfer import receive
from .weights import load_weights

VALUES_AT_ONCE = 2**18


@dataclass
class Derivation:
    setup: Setup
    evaluator: Evaluator
    keys: tuple[str, ...]
    """Of the parents."""
    writer: Writer
    """It reads the parents' files, which may be on another machine."""

    @property
    def network(self) -> Network:
        """It starts with the weights that the parents had before their first step."""
        return self.evaluator.engine.network

    @cached_property
    def parents(self) -> list[Record]:
        return [parse_json(self.read(key, RunFile.RECORD), Record, f"the record of run {key}") for key in self.keys]

    @property
    def usable(self) -> list[Record]:
        """The parents that a table would count. Failing any, this run is short or diverged as they are."""
        scored = [record for record in self.parents if record.outcome != State.DIVERGED]
        return [record for record in scored if not record.is_short] or scored or self.parents

    def read(self, key: str, name: RunFile) -> bytes:
        return receive(self.writer, key, name, io.BytesIO()).read()

    def weights(self, parent: Record | None = None) -> Weights:
        """The reported weights of a parent, by default of the first, on the CPU."""
        parent = parent or self.parents[0]
        if parent.outcome == State.DIVERGED:
            raise Diverged
        with scratch_file() as file:
            receive(self.writer, parent.key, RunFile.WEIGHTS, file)
            return load_weights(file, f"{parent.key}/{RunFile.WEIGHTS}")

    def saved_logits(self, environments: dict[str, set[str]]) -> Predictions:
        """The first parent's on these environments of each split, where it has them in this run's order."""
        reordered = {split for split, _ in self.setup.saved_orders}
        paths = [f"{split}/{name}/logits" for split in environments.keys() - reordered for name in environments[split]]
        with (
            scratch_file() as file,
            zipfile.ZipFile(receive(self.writer, self.keys[0], RunFile.PREDICTIONS, file)) as npz,
        ):
            saved = set(npz.namelist())
            return gathered({path: _row_blocks(npz, f"{path}.npy") for path in paths if f"{path}.npy" in saved})

    def score(self, known: Predictions | None = None) -> RunOutputs:
        """Score and save the network as it is now. Logits in `known` are not computed again."""
        scores, predictions = self.evaluator.evaluate(self.setup.splits, known)
        outputs = replace(self.diverged(), outcome=self.usable[0].outcome, scores=scores)
        outputs.files[RunFile.PREDICTIONS] = partial(save_predictions, predictions, self.setup)
        outputs.files[RunFile.WEIGHTS] = partial(torch.save, copy_weights(self.network))
        return outputs

    def diverged(self) -> RunOutputs:
        first = self.usable[0]
        return RunOutputs(
            outcome=State.DIVERGED,
            step=first.step,
            penalty_weight=first.penalty_weight,
            scores={},
            milestones=[],
            seconds=0,
            files={RunFile.HISTORY: json_bytes(History(points=[]))},
            averaged_steps=first.averaged_steps,
        )


def _row_blocks(npz: zipfile.ZipFile, member: str) -> Iterator[np.ndarray]:
    """`np.load` would read the whole array into memory."""
    with npz.open(member) as file:
        np.lib.format.read_magic(file)
        (_, classes), by_column, dtype = np.lib.format.read_array_header_1_0(file)
        if by_column:
            yield np.frombuffer(file.read(), dtype).reshape(classes, -1).T
        while block := file.read(math.ceil(VALUES_AT_ONCE / classes) * classes * dtype.itemsize):
            yield np.frombuffer(block, dtype).reshape(-1, classes)
