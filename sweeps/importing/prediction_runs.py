"""The rows of one model and seed as a run: a record and its logits, as training would leave them."""

import hashlib
import io
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...analysis.render.phrases import listed
from ...datasets.core.errors import nearest
from ...datasets.core.names import sorted_classes
from ...datasets.core.options import digest
from ...trainables.metrics import ORACLE_SPLIT, SPLITS, Scores
from ...trainables.metrics.scoring import Scoring
from ...trainables.metrics.zeros import is_zero
from ...trainables.store.files import json_bytes, write_atomically
from ...trainables.store.launches import ImportedPredictions, PlannedRun
from ...trainables.store.layout import RunFile
from ...trainables.store.records import Record, State, StoredSpec
from ...trainables.store.results import Results
from .prediction_file import PredictionFile, as_ids, outputs_of

ORIGIN = "imported"
Part = dict[str, np.ndarray]
"""The arrays of one environment of one split, by the ends of their names in the file of logits."""


class RunName(NamedTuple):
    dataset: str
    held_out: str | None
    algorithm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.dataset}{f' → {self.held_out}' if self.held_out else ''} {self.algorithm}, seed {self.seed}"


@dataclass(frozen=True)
class PredictedRun:
    name: RunName
    classes: list[str]
    attributes: list[str]
    splits: dict[str, dict[str, Part]]
    impossible: int
    """The examples whose own class has the probability zero."""

    @cached_property
    def arrays(self) -> dict[str, Any]:
        parts = {f"{split}/{env}": part for split, envs in self.splits.items() for env, part in envs.items()}
        return {f"{path}/{name}": array for path, part in parts.items() for name, array in part.items()}

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in self.arrays.items()}

    @cached_property
    def key(self) -> str:
        """A hash of the numbers too, so that importing other numbers replaces nothing."""
        return digest([ORIGIN, self.name, self.classes, self.attributes, self.digests])

    def entry(self) -> PlannedRun:
        tested = {name: each for name, each in self.digests.items() if name.startswith("ood_test/")}
        imported = ImportedPredictions(digest=digest(tested or self.digests), impossible=self.impossible)
        labels = self.name._asdict()
        return PlannedRun(key=self.key, **labels, searching=False, variant={}, setting={}, imported=imported)

    def store(self, results: Results) -> None:
        """A run that is stored already keeps its record, to which any kept scores are tied."""
        if (
            results.record(self.key)
            and results.has(self.key, RunFile.PREDICTIONS)
            and not results.damaged_file(self.key)
        ):
            return
        np.savez(buffer := io.BytesIO(), **self.arrays)
        write_atomically(results.run_file(self.key, RunFile.PREDICTIONS), buffer.getvalue())
        write_atomically(results.run_file(self.key, RunFile.RECORD), json_bytes(self._record()))

    def _record(self) -> Record:
        scoring, now = Scoring(self.classes, self.attributes), time.time()
        scores: Scores = {}
        for split, envs in self.splits.items():
            pairs = {env: (part["logits"], part["labels"]) for env, part in envs.items()}
            scores |= scoring.split(split, pairs, [part["attributes"] for part in envs.values() if self.attributes])
        counts = {
            split: {
                env: np.bincount(part["labels"], minlength=len(self.classes)).tolist() for env, part in envs.items()
            }
            for split, envs in self.splits.items()
        }
        return Record(
            key=self.key,
            spec=self._spec(),
            outcome=State.STEP_LIMIT,
            step=0,
            penalty_weight=None,
            scores=scores,
            classes=self.classes,
            class_counts=counts,
            attributes=self.attributes,
            started=now,
            finished=now,
        )

    def _spec(self) -> StoredSpec:
        """Only the names. Nothing is known of the training."""
        names = {"dataset": self.name.dataset, "model": "not recorded", "algorithm": self.name.algorithm}
        return StoredSpec.model_validate(
            {part: {"class": name, "version": ORIGIN, "options": {}} for part, name in names.items()}
            | {"data_identity": ORIGIN, "train_envs": [], "test_envs": list(self.splits.get("ood_test", ()))}
            | {"settings": {}, "seed": self.name.seed, "loop_version": 0}
        )


def rows_by(file: PredictionFile, rows: np.ndarray, *roles: str) -> dict[tuple[str, ...], np.ndarray]:
    """These rows, divided by their values in those columns."""
    codes = np.stack([file.roles[role].codes[rows] for role in roles])
    order = np.lexsort(codes[::-1])
    parts = np.split(rows[order], np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1)
    return {tuple(file.text(role, part[0]) for role in roles): part for part in parts}


def predicted_run(file: PredictionFile, name: RunName, rows: np.ndarray) -> PredictedRun:
    """`rows` ascend. With ids, each environment is stored in their order, so the file's own order changes nothing."""
    classes, logits = outputs_of(file.sheet, file.outputs, rows)
    arrays: Part = {"logits": logits, "labels": _labels(file, rows, classes)}
    attributes: list[str] = []
    if groups := file.optional("group", rows):
        attributes = sorted(groups.values)
        arrays["attributes"] = np.argsort(np.argsort(groups.values))[groups.codes]
    arrays |= {f"{role}s": as_ids(column) for role in ("id", "unit") if (column := file.optional(role, rows))}
    parts = rows_by(file, rows, "split", "environment")
    splits: dict[str, dict[str, Part]] = {}
    for split in (*SPLITS, ORACLE_SPLIT):
        for env in sorted_classes(env for each, env in parts if each == split):
            chosen = rows.searchsorted(parts[split, env])
            if "ids" in arrays:
                chosen = chosen[arrays["ids"][chosen].argsort(kind="stable")]
                _refuse_repeats(file, name, rows[chosen], arrays["ids"][chosen])
            splits.setdefault(split, {})[env] = {each: array[chosen] for each, array in arrays.items()}
    if name.held_out and (tested := list(splits.get("ood_test", [name.held_out]))) != [name.held_out]:
        raise file.sheet.error(rows[0], f"held_out is {name.held_out!r}, but its run is tested on {listed(tested)}")
    _refuse_overlaps(file, name, rows[0], splits)
    impossible = is_zero(logits[np.arange(len(rows)), arrays["labels"]])
    return PredictedRun(name, classes, attributes, splits, int(impossible.sum()))


def _labels(file: PredictionFile, rows: np.ndarray, classes: list[str]) -> np.ndarray:
    labels, numbers = file.roles["label"].take(rows), {name: number for number, name in enumerate(classes)}
    for label in labels.values:
        if label not in numbers:
            meant = nearest(label, classes)
            problem = (
                f"the label {label!r} has no column of numbers{f' (is {meant!r} meant?)' if meant else ''}. "
                f"A label is the name of a class, and the columns have {listed(classes)}"
            )
            raise file.sheet.error(rows[labels.rows_with(label)[0]], problem if label else "it has no label")
    return np.array([numbers[label] for label in labels.values], np.int64)[labels.codes]


def _refuse_repeats(file: PredictionFile, name: RunName, rows: np.ndarray, ids: np.ndarray) -> None:
    if len(repeats := np.flatnonzero(ids[1:] == ids[:-1])):
        first, second = rows[repeats[0] : repeats[0] + 2]
        raise file.sheet.error(
            second,
            f"{name} already has the id {file.text('id', first)!r} in this split and environment, on "
            f"{file.sheet.place(first)}. If these are two models, give each its own algorithm, seed or held_out",
        )


def _refuse_overlaps(file: PredictionFile, name: RunName, row: int, splits: dict[str, dict[str, Part]]) -> None:
    """Ids that only count the rows of each split are shared too, but then their labels differ."""
    for (first, firsts), (second, seconds) in combinations(splits.items(), 2):
        for env in (env for env in firsts if env in seconds and "ids" in firsts[env]):
            shared, ours, theirs = np.intersect1d(firsts[env]["ids"], seconds[env]["ids"], return_indices=True)
            if len(shared) and np.array_equal(firsts[env]["labels"][ours], seconds[env]["labels"][theirs]):
                advice = "A model or its calibrator would be scored on what it has seen"
                if second == "ood_test":
                    advice = (
                        "If each test environment had a model of its own, name that environment in a column held_out"
                    )
                raise file.sheet.error(
                    row, f"{name} has the example {shared[0].item()!r} of {env} in both {second} and {first}. {advice}"
                )
