"""What a row of a table measures, and which rows a dataset's table has."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import fmean

from ...datasets.core.names import groups_overlap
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
from ...trainables.store.launches import Launch
from ..stats.calibration import Estimator
from .columns import Column, shift_groups, shifts_of
from .decisions import CONFORMAL, COVERAGE, EFFECTIVE_SIZE, SET_SIZE, Decisions
from .launches import not_found
from .runs import step_metric

SPLIT_TITLES = {
    "id_train": "ID-Train",
    "id_valid": "ID-Valid",
    "ood_valid": "OOD-Valid",
    "ood_test": "OOD-Test",
    ORACLE_SPLIT: "Oracle-Valid",
}
MAX_ENVIRONMENTS = 8
"""A split of more has only its worst, unless `--environments` is given."""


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

    def loss(self, value: float) -> float:
        """The value, turned so that lower is better."""
        return value if self.reduction == Reduction.SPREAD else self.definition.as_minimized(value)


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
        *others, last = (key for key, each in METRICS.items() if each.within_class)
        only = f"{', '.join(others)} and {last}"
        raise ResultsError(f"{name}: a mean over groups is only for {only}, since a group has one class")
    return row.weighted()


def distinct(rows: Sequence[Row]) -> list[Row]:
    """A row that comes twice keeps its first place, and is `named` if either was."""
    return list({row: row for row in [*rows, *(row for row in rows if row.named)]}.values())


def default_rows(
    columns: Sequence[Column], launches: Sequence[Launch], metrics: Metrics, environments: bool
) -> list[Row]:
    """Accuracy and ECE, the worst group's accuracy, and the other metrics that the sweep files name."""
    named = [name for launch in launches for name in _named_in_file(columns, launch)]
    named = [name for name in named if parse_metric(name).metric in metrics]
    further = [metric for name in named if not metrics[(metric := parse_metric(name).metric)].on_request]
    further += [name for launch in launches for name in launch.own_metrics]
    shown = dict.fromkeys(["acc", *(name for name in metrics if name in further and name != "ece"), "ece"])
    if all(launch.is_imported for launch in launches):
        shown = dict.fromkeys(["acc"])
    leaves_one_out = all(column.held_out for column in columns)
    rows = named_rows([f"ood_test/{name}" if leaves_one_out else name for name in shown], columns, metrics)
    if shifts_of(columns) and not environments and not leaves_one_out:
        return [row for row in rows if row.split == "id_valid"] + shift_rows(columns, rows)

    reduced = [name for name in named if parse_metric(name).environment in (WORST, WEIGHTED)]
    reduced = [name for name in reduced if not _names_an_environment(name, columns)]
    # What chose on a validation split is what the reader wants to see on the test split.
    if _has_groups(columns) or any(len(run.scores.get("ood_test", ())) > 1 for c in columns for run in c.runs):
        reduced += [f"ood_test/{name.partition('/')[2]}" for name in reduced]
    extra = [replace(row, named=False) for row in named_rows(reduced, columns, metrics)]
    if _has_groups(columns):
        extra += [Row(split, "acc", reduction=Reduction.WORST) for split in SPLITS if split != "id_train"]
    rows += [row for row in extra if any(row.split == other.split for other in rows)]
    order = list(dict.fromkeys([*shown, *metrics]))
    return sorted(rows, key=lambda row: (order.index(row.metric), _position(row.reduction), SPLITS.index(row.split)))


def _position(reduction: Reduction) -> int:
    return list(Reduction).index(reduction)


def _names_an_environment(name: str, columns: Sequence[Column]) -> bool:
    return any(parse_metric(name).environment in environments_of(columns, split) for split in SPLITS)


def _named_in_file(columns: Sequence[Column], launch: Launch) -> Iterator[str]:
    yield from filter(None, (step_metric(column.spec, None) for column in columns if column.spec))
    yield from filter(None, [launch.select, launch.search and launch.search.metric])
    for by_name in (launch.published.values.get(columns[0].dataset, {}) if launch.published else {}).values():
        yield from by_name


def fitted_to_data(rows: Sequence[Row], columns: Sequence[Column]) -> list[Row]:
    """`worst` is of groups where this dataset has them, and else of environments."""

    def fitted(row: Row) -> Row:
        if row.reduction != Reduction.WORST:
            return row
        parts = row.definition.parts(_has_groups(columns))
        scope = "worst of environments" if parts == Parts.ENVIRONMENTS else f"worst {parts.singular}"
        return replace(row, parts=parts, scope=scope)

    return distinct([fitted(row) for row in rows])


def with_environments(rows: Sequence[Row], columns: Sequence[Column]) -> list[Row]:
    """After each whole split's row: its environments, with several the worst and the spread, and then its groups."""
    expanded = []
    for row in rows:
        expanded.append(row)
        if row.scope is not None:
            continue
        whole, names = replace(row, named=False), environments_of(columns, row.split)
        if len(names) > 1 or not _has_groups(columns):
            expanded += [replace(whole, scope=env, environments=(env,)) for env in names]
        if any(len(run.scores.get(row.split, {})) > 1 for column in columns for run in column.runs):
            expanded += [
                replace(whole, scope=f"{reduction} of environments", reduction=reduction)
                for reduction in (Reduction.WORST, Reduction.SPREAD)
            ]
        if _has_groups(columns):
            expanded += _group_rows(whole, columns)
    return distinct(expanded)


def _group_rows(row: Row, columns: Sequence[Column]) -> list[Row]:
    parts, rows = row.definition.parts(has_groups=True), []
    for name in environments_of(columns, entry := parts.entry(row.split)):
        found = [run.scores.get(entry, {}).get(name, {"n": 0}) for column in columns for run in column.scored]
        sizes = [int(values["n"]) for values in found]
        rows.append(replace(row, scope=name, environments=(name,), parts=parts, sizes=(min(sizes), max(sizes))))
    rows += fitted_to_data([replace(row, reduction=Reduction.WORST)], columns)
    overlap = any(groups_overlap(run.attributes) for column in columns for run in column.runs)
    return [*rows, row.weighted()] if parts == Parts.GROUPS and row.split != "id_train" and not overlap else rows


def _has_groups(columns: Sequence[Column]) -> bool:
    return any(run.attributes for column in columns for run in column.runs)


def shift_rows(columns: Sequence[Column], rows: Sequence[Row]) -> list[Row]:
    """Each OOD-Test row among `rows`, for each kind of shift."""
    groups = shift_groups(columns)
    tested = [row for row in rows if row.split == "ood_test"]
    return [replace(row, scope=kind, environments=envs) for row in tested for kind, envs in groups.items()]


def with_conformal_rows(
    rows: Sequence[Row], columns: Sequence[Column], decisions: Decisions, environments: bool
) -> list[Row]:
    """On each held-out split that `rows` show, unless they name such a row themselves."""
    if any(row.metric in CONFORMAL for row in rows):
        return [row for row in rows if row.named or not (row.metric in CONFORMAL and row.split == "id_train")]
    splits = list(dict.fromkeys(row.split for row in rows if row.split != "id_train")) or ["ood_test"]
    wholes = [Row(split, name, own=decisions.metrics[name]) for name in (COVERAGE, SET_SIZE) for split in splits]
    if size := decisions.metrics.get(EFFECTIVE_SIZE):
        wholes += [Row(split, EFFECTIVE_SIZE, own=size) for split in splits if split != "id_valid"]
    return [*rows, *(wholes if environments else (part for row in wholes for part in _in_parts(row, columns)))]


def _in_parts(row: Row, columns: Sequence[Column]) -> list[Row]:
    if row.split == "ood_test" and shifts_of(columns) and not columns[0].held_out:
        return shift_rows(columns, [row])
    has_several = any(len(run.scores.get(row.split, ())) > 1 for column in columns for run in column.runs)
    names, parts = environments_of(columns, row.split), [row]
    if has_several and len(names) <= MAX_ENVIRONMENTS:
        parts += [replace(row, scope=env, environments=(env,)) for env in names]
    has_groups = any(run.attributes for column in columns for run in column.runs)
    if row.metric == COVERAGE and (has_groups or (has_several and len(names) > MAX_ENVIRONMENTS)):
        parts.append(replace(row, reduction=Reduction.WORST))
    return parts
