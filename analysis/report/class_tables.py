"""The classes that a shift hurts most: each one's accuracy in a test environment, against that on id_valid."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.store.results import Results
from ..render.entries import EMPTY, Entry, Grid, Heading, spread_text
from ..summary.cells import SeedValue
from ..summary.columns import Column
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import ScoredRun, read_logits
from ..summary.summarize import Summary
from .figure_choice import FigureChoice, chosen_data, chosen_environments, environment_title, runs_with_logits

MAX_CLASSES = 12
TITLES = (SPLIT_TITLES["id_valid"], SPLIT_TITLES["ood_test"], "Change", "Most often taken for")


class ClassResult(NamedTuple):
    examples: int
    right: int
    taken_for: dict[int, int]
    """How many of its examples went to each other class."""


def by_class(predicted: np.ndarray, labels: np.ndarray) -> dict[int, ClassResult]:
    """For each class among the labels. Both arrays have shape (n,).

    >>> by_class(np.array([0, 2, 2]), np.array([0, 0, 0]))
    {0: ClassResult(examples=3, right=1, taken_for={2: 2})}
    """
    pairs, counts = np.unique(np.column_stack([labels, predicted]), axis=0, return_counts=True)
    rows: dict[int, dict[int, int]] = {}
    for (label, prediction), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        rows.setdefault(label, {})[prediction] = count
    return {label: ClassResult(sum(row.values()), row.pop(label, 0), row) for label, row in rows.items()}


@dataclass
class ClassShift:
    """One class in one environment. Accuracies are in percent, with a value for each seed that has the class."""

    sizes: list[int] = field(default_factory=list)
    validated: list[SeedValue] = field(default_factory=list)
    """On the examples of all of id_valid."""
    tested: list[SeedValue] = field(default_factory=list)
    change: list[SeedValue] = field(default_factory=list)
    taken_for: Counter[str] = field(default_factory=Counter)
    """Over all seeds."""

    @property
    def harm(self) -> float:
        """The accuracy that it lost. Where id_valid lacks the class, its error rate."""
        if self.change:
            return -fmean(seed.value for seed in self.change)
        return 100 - fmean(seed.value for seed in self.tested)


def class_shifts(
    results: Results, runs: Sequence[ScoredRun], environments: Collection[str]
) -> dict[str, dict[str, ClassShift]]:
    """By test environment, then by the name of the class. All these runs must have logits."""
    shifts: dict[str, dict[str, ClassShift]] = defaultdict(lambda: defaultdict(ClassShift))
    for run in runs:
        logits = read_logits(results, run)
        validated = _pooled(list(logits["id_valid"].values())) if "id_valid" in logits else {}
        for env, pair in logits.get("ood_test", {}).items():
            if env in environments:
                for label, tested in _pooled([pair]).items():
                    _add(shifts[env][run.classes[label]], run, tested, validated.get(label))
    return {env: dict(classes) for env, classes in shifts.items()}


def _pooled(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[int, ClassResult]:
    predicted = np.concatenate([logits.argmax(axis=1) for logits, _ in pairs])
    return by_class(predicted, np.concatenate([labels for _, labels in pairs]))


def _add(shift: ClassShift, run: ScoredRun, tested: ClassResult, validated: ClassResult | None) -> None:
    def seed_value(share: float) -> SeedValue:
        return SeedValue(run.key, run.seed, run.step, 100 * share)

    shift.sizes.append(tested.examples)
    shift.tested.append(seed_value(after := tested.right / tested.examples))
    shift.taken_for.update({run.classes[other]: count for other, count in tested.taken_for.items()})
    if validated:
        shift.validated.append(seed_value(before := validated.right / validated.examples))
        shift.change.append(seed_value(after - before))


class ClassSection(NamedTuple):
    grids: dict[str, list[Grid]]
    """By the title of the environment."""
    omissions: list[str]


def class_section(summary: Summary, everything: bool) -> ClassSection:
    choice, grids = FigureChoice(everything), {}
    for _, columns in chosen_data(summary, choice):
        environments = chosen_environments(columns, "ood_test", choice)
        found = [class_shifts(summary.results, runs_with_logits(summary, each), environments) for each in columns]
        for env in environments:
            shifts = [(column, each[env]) for column, each in zip(columns, found, strict=True) if env in each]
            if shifts:
                grids[environment_title(columns[0], "ood_test", env)] = [_grid(shifts, choice)]
    return ClassSection(grids, choice.omissions)


def _grid(shifts: Sequence[tuple[Column, dict[str, ClassShift]]], choice: FigureChoice) -> Grid:
    first = shifts[0][1]
    names = sorted(first, key=lambda name: -first[name].harm)
    if len(names) > MAX_CLASSES and not choice.everything:
        choice.omit(f"Of many classes, the first {MAX_CLASSES} are shown.")
        names = names[:MAX_CLASSES]
    headings = [Heading(column.title, title) for column, _ in shifts for title in TITLES]
    rows = []
    for name in names:
        texts = [text for column, classes in shifts for text in _texts(classes.get(name), len(column.runs))]
        rows.append((name, list(map(Entry, [f"{fmean(first[name].sizes):,.0f}", *texts]))))
    words = range(1 + len(TITLES), 2 + len(headings), len(TITLES))
    return Grid([Heading(" ", "Examples"), *headings], rows, "Class", left=(0, *words))


def _texts(shift: ClassShift | None, planned: int) -> list[str]:
    if not shift:
        return [EMPTY] * len(TITLES)
    values = [
        spread_text(each, planned, 1) if each else EMPTY for each in (shift.validated, shift.tested, shift.change)
    ]
    others = [f"{name} ({100 * count / sum(shift.sizes):.1f}%)" for name, count in shift.taken_for.most_common(1)]
    return values + (others or [EMPTY])
