"""The derived run of `adapt`: a method meets each split's inputs, and the predictions that it then makes are scored."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

import numpy as np
import torch

from ...datasets.base import Examples
from ...datasets.core.errors import InputError
from ...datasets.core.streams import stream, stream_seed
from ...datasets.storage.scratch import gathered
from ..adaptation import Adapter
from ..adaptation.base import Source
from ..adaptation.running import Adapting
from ..backend.devices import NO_GPU_OPTIONS
from ..backend.engine import Engine
from ..metrics.groups import Pair
from ..models.backbones import frozen_backbone
from ..training.evaluation import Diverged, Evaluator
from ..training.setup import Setup
from .derivation import Derivation
from .outputs import RunOutputs

TRIED_EXAMPLES = TRIED_BATCHES = 8
Logits = dict[str, np.ndarray]
"""By environment."""


def adapt(run: Derivation) -> RunOutputs:
    """Validation inputs are adapted to as well, so that they can choose the options, and fit a calibrator anew.

    `id_train` keeps the parent's predictions, and the stored weights are the parent's, from which each stream starts.
    """
    run.network.load_state_dict(run.weights())
    adapted = _AdaptedSplits(run.setup, run.evaluator)
    known = run.saved_logits({"id_train": set(run.setup.splits["id_train"])})
    for split in (split for split in run.setup.splits if split != "id_train"):
        known |= gathered({f"{split}/{name}/logits": [logits] for name, logits in adapted.logits(split).items()})
    return replace(run.score(known), kept_shares=adapted.kept_shares)


class _TriedEnough(Exception):
    pass


def try_adapting(setup: Setup) -> None:
    """On a few inputs. Raises InputError if the method cannot act on this network."""

    def few(environments: dict[str, Examples]) -> dict[str, Examples]:
        return {name: examples.take(slice(TRIED_EXAMPLES)) for name, examples in list(environments.items())[:1]}

    splits = {split: few(environments) for split, environments in setup.splits.items()}

    def count_batch() -> None:
        if next(batches) > TRIED_BATCHES:
            raise _TriedEnough

    batches = count(1)
    evaluator = Evaluator(Engine(setup.network, torch.device("cpu"), "float32", None, 1, NO_GPU_OPTIONS), count_batch)
    tried = _AdaptedSplits(replace(setup, splits=splits, unlabelled=few(setup.unlabelled)), evaluator)
    try:
        # The weights are not yet trained, so diverging says nothing of the run.
        with suppress(Diverged, _TriedEnough):
            tried.logits("ood_test" if "ood_test" in splits else list(splits)[-1])
    except InputError as error:
        raise InputError(f"{type(_adapter(setup)).__name__} cannot adapt this run: {error}") from None


def _adapter(setup: Setup) -> Adapter:
    adapter = setup.spec.settings.adapt
    assert isinstance(adapter, Adapter)
    return adapter


@dataclass
class _AdaptedSplits:
    setup: Setup
    evaluator: Evaluator
    kept_shares: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setup, splits = self.setup, self.setup.splits
        is_frozen = bool(frozen_backbone(setup.spec.model))
        self._method = Adapting(_adapter(setup), self.evaluator, len(setup.data.classes), is_frozen)
        self._validation = cache(lambda: self._scored(splits.get("id_valid", {})))
        # Every environment has its share of the first batches, which are all that a method may look at.
        environments = list(splits.get("id_valid", splits["id_train"]).values())
        inputs = self._method.stream(list(_in_turns(environments, self._method.adapter.batch_size)), self._seed())
        self._source = Source(inputs, self._validation)

    def logits(self, split: str) -> Logits:
        environments = self.setup.splits[split]
        groups = [[name] for name in environments] if self._method.adapter.reset else [list(environments)]
        return {name: logits for names in groups for name, logits in self._of_stream(split, names).items()}

    def _of_stream(self, split: str, names: list[str]) -> Logits:
        scored = [self.setup.splits[split][name] for name in names]
        unscored = self.setup.unlabelled if split == "ood_test" else {}
        set_aside = [unscored[name] for name in (*names, *self.setup.data.unlabelled) if name in unscored]
        inputs = self._method.stream(set_aside or scored, self._seed(split, *names), self._source)
        logits = self._method.logits(inputs, scored if set_aside else None)
        if split == "id_valid" and self._source.labels_were_read:
            return {name: self._out_of_fold(name) for name in names}
        if split == "ood_test" and inputs.kept is not None:
            self.kept_shares |= dict.fromkeys(names, inputs.kept / inputs.size)
        return dict(zip(names, logits, strict=True))

    def _out_of_fold(self, name: str) -> np.ndarray:
        """A method that learns from `id_valid`'s labels is scored on each half of it after seeing only the other's."""
        environments, seed = self.setup.splits["id_valid"], self._seed("halves")
        halves = {each: stream(seed, each).permutation(len(examples)) % 2 for each, examples in environments.items()}
        logits = np.empty((len(environments[name]), len(self.setup.data.classes)), np.float32)
        for half in np.unique(halves[name]):
            pairs = zip(self._validation(), halves.values(), strict=True)
            others = [(values[sides != half], labels[sides != half]) for (values, labels), sides in pairs]
            rows = np.flatnonzero(halves[name] == half)
            source = Source(self._source.inputs, [pair for pair in others if len(pair[1])].copy)
            [logits[rows]] = self._method.logits(self._method.stream([environments[name].take(rows)], seed, source))
        return logits

    def _scored(self, environments: dict[str, Examples]) -> list[Pair]:
        return [(self.evaluator.logits(examples), examples.labels) for examples in environments.values()]

    def _seed(self, *name: str) -> int:
        return stream_seed(self.setup.spec.seed, "adaptation", *name)


def _in_turns(environments: list[Examples], size: int) -> Iterator[Examples]:
    """Random batches of each environment in turn."""
    batches = [
        np.array_split(stream(0, "source", number).permutation(len(each)), max(1, round(len(each) / size)))
        for number, each in enumerate(environments)
    ]
    for turn in range(max(map(len, batches))):
        yield from (each.take(own[turn]) for each, own in zip(environments, batches, strict=True) if turn < len(own))
