"""What `--keep-scores` stores beside a record, so that tables can be printed after its logits are deleted."""

import io
from typing import Any

import numpy as np

from ...trainables.metrics import Scores
from ...trainables.metrics.definitions import Parts
from ...trainables.store.files import Damaged, Stored, json_bytes, read_json, write_atomically
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from .runs import ScoredRun, TopLabels


class StoredEstimator(Stored):
    name: str
    bins: int
    batch: int | None


class ScoringMethod(Stored):
    """How scores were computed from a run's logits."""

    step: int | None
    ece: StoredEstimator
    floors: bool
    scaled: bool
    """Whether a temperature was applied."""
    calibrator: str | None = None
    """Any other."""
    decisions: tuple[str, ...] = ()
    """The keys of the measures of conformal sets and abstention, if the entry is for those."""


class KeptEntry(Stored):
    method: ScoringMethod
    temperature: float | None
    scores: Scores


class KeptScores(Stored):
    finished: float
    """That of the record. A key that was trained again, or copied from another machine, has other logits."""
    entries: list[KeptEntry]


def find(results: Results, run: ScoredRun, method: ScoringMethod) -> KeptEntry | None:
    return next((entry for entry in _entries(results, run) if entry.method == method), None)


def has_any(results: Results, run: ScoredRun, calibrator: str | None) -> bool:
    return any(entry.method.calibrator == calibrator for entry in _entries(results, run))


def keep(results: Results, run: ScoredRun, entry: KeptEntry) -> None:
    others = [other for other in _entries(results, run) if other.method != entry.method]
    kept = KeptScores(finished=run.finished_at, entries=[*others, entry])
    write_atomically(results.run_file(run.key, RunFile.KEPT_SCORES), json_bytes(kept))


def find_top_labels(results: Results, run: ScoredRun) -> TopLabels | None:
    if run.is_milestone or not results.has(run.key, RunFile.CONFIDENCES):
        return None
    kept = results.predictions(run.key, RunFile.CONFIDENCES)
    if kept["finished"] != run.finished_at:
        return None
    return {
        split: {env: (np.abs(signed := kept[f"{split}/{env}"]).astype(np.float64), signed > 0) for env in envs}
        for split, envs in run.scores.items()
        if not split.endswith(f"/{Parts.GROUPS}")
    }


def keep_top_labels(results: Results, run: ScoredRun, top_labels: TopLabels) -> None:
    """One float32 for each example: its confidence, negated if the prediction is wrong."""
    arrays: dict[str, Any] = {
        f"{split}/{env}": np.where(correct, confidence, -confidence).astype(np.float32)
        for split, envs in top_labels.items()
        for env, (confidence, correct) in envs.items()
    }
    np.savez_compressed(buffer := io.BytesIO(), finished=run.finished_at, **arrays)
    write_atomically(results.run_file(run.key, RunFile.CONFIDENCES), buffer.getvalue())


def _entries(results: Results, run: ScoredRun) -> list[KeptEntry]:
    try:
        kept = read_json(path := results.run_file(run.key, RunFile.KEPT_SCORES), KeptScores)
    except Damaged:
        results.skip(path, f"{path} is damaged. `--keep-scores` writes it again.")
        return []
    return kept.entries if kept and kept.finished == run.finished_at else []
