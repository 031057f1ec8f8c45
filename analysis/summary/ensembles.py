"""One column's ensemble: the mean of its seeds' probabilities, each after its own calibrator if there is one.

It is scored on the very examples that each of its seeds is scored on, and so only if every member held them all out.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.metrics import ORACLE_SPLIT, SPLITS, Scores, log_softmax
from ...trainables.metrics.definitions import Parts
from ...trainables.store.results import Results
from ..stats.calibration import Estimator
from ..stats.decisions import p_values
from ..stats.ensembles import MIN_JACKKNIFE, agreement, mean_prediction, pseudo_values
from .columns import Column, ColumnKey, grouped, short_names
from .decisions import validation_scores
from .ids import NoIds, mixes_classes, only_counts_rows, read_ids
from .notes import DETAIL, KEY, Note, note, span
from .rows import Row
from .run_data import DataAtHand
from .runs import Ids, Logits, ScoredRun, read_attributes, read_logits
from .scoring import Scorer, merged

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


class _Member(NamedTuple):
    values: Arrays
    """Its log-probabilities, or else its conformal p-values, for all that it held out."""
    labels: Arrays
    """Of its own splits."""


@dataclass(frozen=True)
class Ensemble:
    scorer: Scorer
    members: Sequence[ScoredRun]
    calibrator: str | None
    examples: SharedExamples
    _scored: dict[Estimator, tuple[list[Scores], list[Scores]]] = field(default_factory=dict)

    @cached_property
    def is_cross_conformal(self) -> bool:
        """Its conformal sets join those of its members, since each has an id_valid but they share none."""
        has_validation = all("id_valid" in run.scores for run in self.members)
        return bool(self.scorer.decisions.level) and has_validation and "id_valid" not in self.examples.positions

    def predictions(self) -> Iterator[tuple[ScoredRun, Logits]]:
        """Row for row with each member's examples, or only with the first's if they all have the same."""
        members = list(map(self._read, self.members))
        for index in self._scored_on():
            yield self.members[index], self._joined(mean_prediction, members, index)

    def value(self, row: Row) -> float | None:
        return fmean(values) if (values := self.values(row)) else None

    def values(self, row: Row, score_name: str | None = None) -> list[float]:
        """A jackknife pseudo-value for each member, or none at all. Their mean is the ensemble's value."""
        whole, without = self._with_and_without(row, score_name)
        if len(whole) < len(self.members):
            return []
        return pseudo_values(whole, without) if without and math.inf not in without + whole else whole

    def has_unbounded_spread(self, row: Row) -> bool:
        """Its NLL is infinite without one of its members."""
        return math.inf in self._with_and_without(row)[1]

    def _with_and_without(self, row: Row, score_name: str | None = None) -> tuple[list[float], list[float]]:
        if row.split not in self.examples.positions:
            return [], []
        whole, without = (
            [value for scores in each if (value := row.value(scores, score_name)) is not None]
            for each in self._scores(row.estimator or self.scorer.estimator)
        )
        return whole, without

    def _scores(self, estimator: Estimator) -> tuple[list[Scores], list[Scores]]:
        """For each member: the ensemble's scores on that one's examples, and those of the others without it."""
        if estimator not in self._scored:
            members, scored_on = list(map(self._read, self.members)), self._scored_on()
            ranked = [self._read(run, as_p_values=True) for run in self.members if self.is_cross_conformal]

            def scores(index: int, left_out: int | None = None) -> Scores:
                run = self.members[index]
                found = self.scorer.score_logits(
                    run, self._joined(mean_prediction, members, index, left_out), estimator
                )
                if ranked:
                    mean = self._joined(lambda each: np.mean(each, axis=0), ranked, index, left_out)
                    attributes = read_attributes(self.scorer.results, run)
                    found = merged(found, self.scorer.decisions.cross_conformal_scores(mean, attributes, run))
                # A weighted row needs the sizes of the training groups.
                groups = run.scores.get(entry := Parts.GROUPS.entry("id_train"), {})
                return found | {entry: {name: {"n": values["n"]} for name, values in groups.items()}}

            whole, targets = list(map(scores, scored_on)), [n % len(scored_on) for n in range(len(members))]
            without = [scores(index, n) for n, index in enumerate(targets) if len(members) >= MIN_JACKKNIFE]
            self._scored[estimator] = [whole[index] for index in targets], without
        return self._scored[estimator]

    def _scored_on(self) -> range:
        return range(1 if self.examples.are_the_same else len(self.members))

    def _read(self, run: ScoredRun, as_p_values: bool = False) -> _Member:
        calibrated = self.scorer.logits(run, self.calibrator)
        logits, labels = logits_and_labels(calibrated)
        scores = np.concatenate(validation_scores(calibrated)) if as_p_values else None

        def values(split: str, env: str) -> np.ndarray:
            log_probabilities = log_softmax(held_out(logits, split, env))
            return log_probabilities if scores is None else p_values(scores, log_probabilities)

        splits = self.examples.positions.items()
        return _Member({split: {env: values(split, env) for env in envs} for split, envs in splits}, labels)

    def _joined(
        self,
        mean: Callable[[list[np.ndarray]], np.ndarray],
        members: list[_Member],
        index: int,
        left_out: int | None = None,
    ) -> Logits:
        """The members' mean on the examples of the one at `index`."""

        def pair(split: str, env: str) -> tuple[np.ndarray, np.ndarray]:
            rows = self.examples.positions[split][env][index]
            values = [member.values[split][env][rows[n]] for n, member in enumerate(members) if n != left_out]
            return mean(values), members[index].labels[split][env]

        return {split: {env: pair(split, env) for env in envs} for split, envs in self.examples.positions.items()}


def ensemble_notes(
    columns: Sequence[Column], ensembles: Mapping[ColumnKey, Ensemble], shown: Collection[tuple[ColumnKey, str]]
) -> Iterator[Note]:
    """`shown` has each column with each split that it has a row of."""
    if not (columns := [column for column in columns if column.ensemble]):
        return
    sizes = span(len(ensemble.members) for ensemble in ensembles.values())
    yield note("ensemble", KEY, columns, sizes=sizes, jackknife=max(sizes) >= MIN_JACKKNIFE)
    if any((column.key, "id_train") in shown for column in columns):
        yield note("ensemble_id_train", DETAIL, columns)
    gaps = grouped(
        ((split, obstacle), column)
        for column in columns
        for split, obstacle in ensembles[column.key].examples.obstacles.items()
        if (column.key, split) in shown
    )
    for (split, obstacle), lacking in gaps.items():
        names = short_names(lacking, columns) if len(lacking) < len(columns) else []
        yield note("ensemble_gap", DETAIL, lacking, split=split, obstacle=obstacle, names=names)
    if calibrated := [column for column in columns if column.calibrator]:
        yield note("calibrated_members", DETAIL, calibrated)
