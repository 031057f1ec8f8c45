"""A run's saved logits and labels, by split and environment."""

from contextlib import suppress

import numpy as np

from ...trainables.metrics import by_environment, top_label
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.groups import by_attribute
from ...trainables.store.files import ResultsError
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from .runs import ClassCounts, ScoredRun

Logits = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""Split, then environment, then logits (n, classes) and labels (n,)."""
Labels = dict[str, dict[str, np.ndarray]]
"""Split, then environment, then labels (n,)."""
TopLabels = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""Split, then environment, then each example's top confidence (n,) and whether that prediction is right (n,)."""


def has_logits(results: Results, run: ScoredRun) -> bool:
    return run.has_logits and results.has(run.key, _logits_file(run))


def read_logits(results: Results, run: ScoredRun, temperature: float = 1.0) -> Logits:
    arrays = results.predictions(run.key, _logits_file(run))
    prefix = _prefix(run)

    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        logits = arrays[f"{prefix}{name}/logits"]
        scaled = logits if temperature == 1 else np.divide(logits, temperature, dtype=np.float64)
        return scaled, arrays[f"{prefix}{name}/labels"]

    return {split: {env: pair(f"{split}/{env}") for env in envs} for split, envs in by_environment(run.scores).items()}


def read_labels(results: Results, run: ScoredRun) -> Labels:
    arrays = results.predictions(run.key, _logits_file(run), ending="/labels")
    return {
        split: {env: arrays[f"{_prefix(run)}{split}/{env}/labels"] for env in envs}
        for split, envs in by_environment(run.scores).items()
    }


def read_attributes(results: Results, run: ScoredRun) -> dict[str, list[np.ndarray]]:
    """For each split, the attributes in each of its environments. Empty for data without groups."""
    if not run.attributes:
        return {}
    arrays = results.predictions(run.key, _logits_file(run), ending="/attributes")
    return {
        split: [arrays[f"{_prefix(run)}{split}/{env}/attributes"] for env in envs]
        for split, envs in by_environment(run.scores).items()
    }


def read_ties(results: Results, run: ScoredRun, split: str) -> np.ndarray | None:
    """For each example, environment after environment, a value that it shares with its unit and its copies.

    None if the run saved neither, or lacks the split.
    """
    if split not in run.scores or not results.has(run.key, RunFile.PREDICTIONS):
        return None
    with results.open_predictions(run.key) as arrays:
        for kind in ("ties", "units"):
            if (names := [f"{split}/{env}/{kind}" for env in run.scores[split]])[0] in arrays:
                return np.concatenate([arrays[name] for name in names])
    return None


def with_attributes(results: Results, run: ScoredRun, top_labels: TopLabels) -> TopLabels:
    """For data with groups, it adds the entries `SPLIT/attributes`, as in `Scores`."""
    return top_labels | {
        Parts.ATTRIBUTES.entry(split): dict(by_attribute(list(top_labels[split].values()), numbers, run.attributes))
        for split, numbers in read_attributes(results, run).items()
        if split in top_labels
    }


def top_labels_of(logits: Logits) -> TopLabels:
    return {split: {env: top_label(*pair) for env, pair in envs.items()} for split, envs in logits.items()}


def class_counts(results: Results, run: ScoredRun) -> ClassCounts | None:
    """An older record lacks them, and then they are counted in the saved labels."""
    if run.class_counts is not None or not run.classes:
        return run.class_counts
    with suppress(ResultsError, KeyError):
        saved, classes = results.predictions(run.key, ending="/labels"), len(run.classes)
        return {
            split: {env: np.bincount(saved[f"{split}/{env}/labels"], minlength=classes).tolist() for env in envs}
            for split, envs in by_environment(run.scores).items()
        }
    return None


def _prefix(run: ScoredRun) -> str:
    return f"{run.step}/" if run.is_milestone else ""


def _logits_file(run: ScoredRun) -> RunFile:
    return RunFile.MILESTONES if run.is_milestone else RunFile.PREDICTIONS
