"""Each class's accuracy in a test environment, against its accuracy on id_valid."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from ...trainables.store.results import Results
from ..stats.mistakes import ClassResult, by_class
from .cells import SeedValue
from .logits import read_logits
from .runs import ScoredRun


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
