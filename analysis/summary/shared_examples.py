"""On which splits an ensemble can be scored, and where each example lies among each member's logits.

It is scored on the very examples that each of its seeds is scored on, and so only if every member held them all out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import numpy as np

from ...trainables.metrics import ORACLE_SPLIT, SPLITS, log_softmax
from ...trainables.store.results import Results
from ..stats.ensembles import agreement
from ..stats.row_order import mixes_classes, only_counts_rows
from .ids import DataAtHand, Ids, NoIds, read_ids
from .logits import Logits, read_logits
from .runs import ScoredRun

Arrays = dict[str, dict[str, np.ndarray]]
"""Split, then environment, then a row for each example."""
Positions = dict[str, list[list[np.ndarray]]]
"""Environment, then the member whose examples they are, then the member among whose `held_out` rows they are found."""


class _Unsound(Exception):
    """With a clause that says why."""


@dataclass(frozen=True)
class SharedExamples:
    positions: dict[str, Positions] = field(default_factory=dict)
    """By split."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """For each other held-out split, a clause that says why."""

    @property
    def are_the_same(self) -> bool:
        """Whether every member is scored on the same examples. Under `oracle_fraction` they are not."""
        return all(
            np.array_equal(np.sort(each[0]), np.sort(by_member[0][0]))
            for envs in self.positions.values()
            for by_member in envs.values()
            for each in by_member
        )


def held_out(arrays: Arrays, split: str, env: str) -> np.ndarray:
    """The oracle's part of a test environment follows its reported part, since no run trains on either."""
    splits = [split, ORACLE_SPLIT] if split == "ood_test" and ORACLE_SPLIT in arrays else [split]
    return np.concatenate([arrays[each][env] for each in splits])


def logits_and_labels(logits: Logits) -> tuple[Arrays, Arrays]:
    first, second = (
        {split: {env: pair[side] for env, pair in envs.items()} for split, envs in logits.items()} for side in (0, 1)
    )
    return first, second


def shared_examples(results: Results, members: Sequence[ScoredRun], data: DataAtHand) -> SharedExamples:
    shared, matching = SharedExamples(), _Matching(results, members, data)
    for split in SPLITS:
        if split != "id_train" and any(split in run.scores for run in members):
            try:
                shared.positions[split] = matching.positions(split)
            except _Unsound as error:
                shared.obstacles[split] = str(error)
    return shared


class _Matching:
    def __init__(self, results: Results, members: Sequence[ScoredRun], data: DataAtHand) -> None:
        self.results, self.members = results, members
        self.labels = [logits_and_labels(read_logits(results, run))[1] for run in members]
        self.ids: list[Ids] = []
        self.why_no_ids = ""
        try:
            self.ids = [read_ids(results, run, data) for run in members]
        except NoIds as error:
            self.why_no_ids = str(error).removesuffix(".")

    def positions(self, split: str) -> Positions:
        first, spec = self.members[0], self.members[0].spec
        envs = first.scores.get(split, {}).keys()
        if any(run.classes != first.classes or run.scores.get(split, {}).keys() != envs for run in self.members):
            raise _Unsound("its seeds differ in their classes or environments")
        if split == "id_valid" and spec and "id_valid" not in first.official_splits:
            raise _Unsound("each seed validates on examples that others trained on")
        if split == "id_valid" and spec and spec.eval_augment:
            raise _Unsound("each seed is scored on other augmentations of the images")
        positions = {env: self._by_id(split, env) if self.ids else self._in_order(split, env) for env in envs}
        for env, by_member in positions.items():
            pools = [held_out(labels, split, env) for labels in self.labels]
            for labels, found in zip(self.labels, by_member, strict=True):
                if any((pool[rows] != labels[split][env]).any() for pool, rows in zip(pools, found, strict=True)):
                    raise _Unsound("an example's label differs between its seeds, so they saw different data")
        if self._ids_may_mislead(split) and not self._agree(split, positions):
            raise _Unsound("its seeds do not find the same examples hard, so one id may stand for different inputs")
        return positions

    def _ids_may_mislead(self, split: str) -> bool:
        if spec := self.members[0].spec:
            # A user's own `load` gets the seed, and may make other inputs under the same ids and labels.
            return bool(spec.dataset.sources)
        # Each seed may have numbered examples of its own. If those are sorted by class, their labels still agree.
        ids = list(self.ids[0][split].values())
        are_counts = any(map(only_counts_rows, [*ids, np.concatenate(ids)]))
        return are_counts and not all(map(mixes_classes, self.labels[0][split].values()))

    def _by_id(self, split: str, env: str) -> list[list[np.ndarray]]:
        wanted, pools = [ids[split][env] for ids in self.ids], [held_out(ids, split, env) for ids in self.ids]
        if all(np.array_equal(each, wanted[0]) for each in wanted):
            return self._as_stored(split, env)
        if not all(np.array_equal(np.sort(pool), np.sort(pools[0])) for pool in pools):
            common = np.all([np.isin(wanted[0], pool) for pool in pools], axis=0).sum()
            raise _Unsound(
                f"its seeds hold out different examples, and may have trained on one another's (of the "
                f"{len(wanted[0]):,} that the first has in {env}, all of them held out {common:,})"
            )
        orders = [pool.argsort() for pool in pools]
        return [
            [order[pool.searchsorted(each, sorter=order)] for pool, order in zip(pools, orders, strict=True)]
            for each in wanted
        ]

    def _in_order(self, split: str, env: str) -> list[list[np.ndarray]]:
        """A built-in dataset either ignores the seed, or shuffles with it, which the order of the labels shows."""
        spec = self.members[0].spec
        keeps_order = spec and not spec.dataset.sources and "oracle_fraction" not in spec.settings
        if keeps_order and all(np.array_equal(each[split][env], self.labels[0][split][env]) for each in self.labels):
            return self._as_stored(split, env)
        raise _Unsound(f"its seeds' examples cannot be matched ({self.why_no_ids})")

    def _as_stored(self, split: str, env: str) -> list[list[np.ndarray]]:
        return [[np.arange(len(self.labels[0][split][env]))] * len(self.members)] * len(self.members)

    def _agree(self, split: str, positions: Positions) -> bool:
        labels, predictions = np.concatenate([self.labels[0][split][env] for env in positions]), []
        for index, run in enumerate(self.members):
            logits, _ = logits_and_labels(read_logits(self.results, run))
            rows = [held_out(logits, split, env)[by_member[0][index]] for env, by_member in positions.items()]
            predictions.append(log_softmax(np.concatenate(rows)))
        # Three standard errors, or where the examples are too few for that, a plainly strong correlation.
        needed = min(3 / math.sqrt(len(labels)), 0.5)
        return fmean(agreement(first, second, labels) for first, second in pairwise(predictions)) > needed
