"""What a row of a table measures."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import fmean

from ...trainables.metrics import (
    METRICS,
    ORACLE_SPLIT,
    SPLITS,
    WEIGHTED,
    WORST,
    Metric,
    Metrics,
    Scores,
    Values,
    parse_metric,
)
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.names import weighted_as_in_training
from ...trainables.metrics.zeros import true_nll
from ...trainables.store.files import ResultsError
from ..stats.calibration import Estimator
from .columns import Column
from .errors import not_found

SPLIT_TITLES = {
    "id_train": "ID-Train",
    "id_valid": "ID-Valid",
    "ood_valid": "OOD-Valid",
    "ood_test": "OOD-Test",
    ORACLE_SPLIT: "Oracle-Valid",
}


class Reduction(StrEnum):
    """How one run's environments or groups become one value."""

    MEAN = "mean"
    WEIGHTED = "weighted"
    """Over groups, by their sizes in id_train."""
    WORST = "worst"
    SPREAD = "spread"
    """The largest less the smallest."""


@dataclass(frozen=True)
class Row:
    split: str
    metric: str
    scope: str | None = None
    """The heading of a row that is not the mean over the whole split."""
    environments: tuple[str, ...] | None = None
    """Or groups or attributes, as `parts` says. None for all of the split's."""
    reduction: Reduction = Reduction.MEAN
    estimator: Estimator | None = None
    """That of the published ECEs, in a row that exists only to stand beside them."""
    named: bool = field(default=False, compare=False)
    """The user asked for this very row, so it is tested even on an ID split."""
    parts: Parts = Parts.ENVIRONMENTS
    sizes: tuple[int, int] | None = None
    """The fewest and the most examples that a run has in this row's group."""
    own: Metric | None = None
    """The definition of a metric that is not built in."""

    @property
    def definition(self) -> Metric:
        return self.own or METRICS[self.metric]

    @property
    def title(self) -> str:
        title = f"{SPLIT_TITLES[self.split]} {self.definition.title}"
        estimator = self.estimator.short_name() if self.estimator else None
        size = f" (n={' to '.join(f'{n:,}' for n in sorted(set(self.sizes)))})" if self.sizes else ""
        return ", ".join(part for part in (title, self.scope, estimator) if part is not None) + size

    @property
    def decimals(self) -> int:
        return self.definition.decimals

    @property
    def names_environments(self) -> bool:
        """It is of only some of its split's environments."""
        return self.environments is not None and self.parts == Parts.ENVIRONMENTS

    def weighted(self) -> "Row":
        return replace(self, scope="weighted as in training", reduction=Reduction.WEIGHTED, parts=Parts.GROUPS)

    def counted(self, scores: Scores) -> dict[str, Values]:
        """The parts that give the row its value. Empty if one that it depends on lacks the metric."""
        metric, parts = self.definition, scores.get(self.parts.entry(self.split), {})
        chosen = {name: parts.get(name, {}) for name in self.environments or parts}
        if not chosen or any(metric.key not in values for values in chosen.values()):
            return {}
        if self.reduction == Reduction.WORST:
            worst = max(chosen, key=lambda name: metric.as_minimized(chosen[name][metric.key]))
            return {worst: chosen[worst]}
        return chosen

    def value(self, scores: Scores, score_name: str | None = None) -> float | None:
        """In the table's units, or None if an environment lacks it. An NLL may be infinite.

        With `score_name`, that score over the same environments and in the same units, such as an ECE's floor.
        """
        name, scale = score_name or self.definition.key, 100 if self.definition.percent else 1
        if self.reduction == Reduction.WEIGHTED:
            with suppress(KeyError):
                return scale * true_value(name, weighted_as_in_training(scores, self.split, name))
            return None
        chosen = self.counted(scores).values()
        if not chosen or any(name not in values for values in chosen):
            return None
        shown = [true_value(name, values[name]) * scale for values in chosen]
        if math.inf in shown:
            return math.inf
        return max(shown) - min(shown) if self.reduction == Reduction.SPREAD else fmean(shown)

    def prefers(self, first: float, second: float) -> bool:
        if self.reduction == Reduction.SPREAD:
            return first < second
        return self.definition.as_minimized(first) < self.definition.as_minimized(second)


def true_value(metric: str, stored: float) -> float:
    return true_nll(stored) if metric == "nll" else stored


def environments_of(columns: Sequence[Column], split: str) -> list[str]:
    return list(dict.fromkeys(env for column in columns for run in column.runs for env in run.scores.get(split, {})))


def named_rows(names: Sequence[str], columns: Sequence[Column], metrics: Metrics = METRICS) -> list[Row]:
    """`acc` means that metric on every split, and `ood_test/acc` or `id_valid/photo/acc` one row."""
    rows = []
    for name in names:
        split, _, metric = parse_metric(name)
        if name in metrics:
            scored_splits = [split for split in SPLITS if environments_of(columns, split)]
            own = None if name in METRICS else metrics[name]
            rows += [Row(split, name, own=own) for split in scored_splits or ("id_train", "id_valid", "ood_test")]
        elif split not in SPLITS or metric not in metrics:
            raise not_found("row", name, [*metrics, *(f"{split}/{metric}" for split in SPLITS for metric in metrics)])
        else:
            rows.append(_one_row(name, columns, metrics))
    return distinct(rows)


def _one_row(name: str, columns: Sequence[Column], metrics: Metrics) -> Row:
    split, env, metric = parse_metric(name)
    row = Row(split, metric, named=True, own=None if metric in METRICS else metrics[metric])
    if env is None:
        return row
    if env in environments_of(columns, split):
        return replace(row, scope=env, environments=(env,))
    if env not in (WORST, WEIGHTED) or any(env in environments_of(columns, other) for other in SPLITS):
        raise not_found(f"{split} environment", env, environments_of(columns, split))
    if env == WORST:
        return replace(row, scope=WORST, reduction=Reduction.WORST)
    if not row.definition.within_class:
        raise ResultsError(f"{name}: a mean over groups is only for acc, nll and brier, since a group has one class")
    return row.weighted()


def distinct(rows: Sequence[Row]) -> list[Row]:
    """A row that comes twice keeps its first place, and is `named` if either was."""
    return list({row: row for row in [*rows, *(row for row in rows if row.named)]}.values())
