"""Which rows a dataset's table has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...trainables.metrics import SPLITS, WEIGHTED, WORST, Metrics, parse_metric
from ...trainables.metrics.definitions import Parts
from ...trainables.store.launches import Launch
from .columns import Column
from .rows import Reduction, Row, distinct, environments_of, named_rows
from .runs import step_metric
from .shifts import shift_rows, shifts_of

SHOWN_ONLY_ON_REQUEST = ("nll", "brier", "overconfidence")
"""A sweep often chooses its step by one of these without meaning to report it."""


def default_rows(
    columns: Sequence[Column], launches: Sequence[Launch], metrics: Metrics, environments: bool
) -> list[Row]:
    """Accuracy and ECE, the worst group's accuracy, and the other metrics that the sweep files name."""
    named = [name for launch in launches for name in _named_in_file(columns, launch)]
    named = [name for name in named if parse_metric(name).metric in metrics]
    further = [metric for name in named if (metric := parse_metric(name).metric) not in SHOWN_ONLY_ON_REQUEST]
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
    return [*rows, row.weighted()] if parts == Parts.GROUPS and row.split != "id_train" else rows


def _has_groups(columns: Sequence[Column]) -> bool:
    return any(run.attributes for column in columns for run in column.runs)
