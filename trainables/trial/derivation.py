"""What a transform works with: the finished runs that a run is derived from, and a network to load and score."""

import io
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch

from ...datasets.storage.scratch import scratch_file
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
