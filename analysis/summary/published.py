"""A paper's values beside ours, under the estimator that the sweep file names for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...trainables.metrics.definitions import Parts
from ...trainables.store.launches import Launch, StoredPublished
from ..stats.calibration import DEFAULT_ESTIMATOR, Estimator
from .columns import Column
from .domainbed import SOURCE
from .notes import DETAIL, KEY, METHOD, Note, note
from .rows import Reduction, Row


@dataclass(frozen=True)
class PublishedValues:
    values: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)
    """Dataset, algorithm, metric, then [mean] or [mean, spread]."""
    estimator: Estimator | None = None
    """The paper's, if its ECEs need rows of their own."""

    def extra_rows(self, rows: list[Row], dataset: str) -> list[Row]:
        """The ECE rows again under the paper's estimator, for the splits on which it gives an ECE."""
        if not self.estimator:
            return []
        names = [name for metrics in self.values.get(dataset, {}).values() for name in metrics]
        splits = {name.partition("/")[0] for name in names if name.endswith("/ece")}
        return [
            replace(row, estimator=self.estimator)
            for row in rows
            if row.metric == "ece" and row.split in splits
            if row.reduction == Reduction.MEAN or f"{row.split}/{row.reduction}/ece" in names
        ]

    def find(self, column: Column, row: Row) -> tuple[float, ...] | None:
        if row.metric == "ece" and row.estimator != self.estimator:
            return None
        # A paper's value for a dataset says nothing of its other variants or held-out environments.
        if column.is_added or column.variant or row.reduction == Reduction.SPREAD:
            return None
        scope = column.held_out if column.held_out and not column.is_average else row.scope
        if row.reduction != Reduction.MEAN:
            # Where there are groups, a paper's worst is not that of the environments.
            has_groups = any(run.attributes for run in column.runs)
            if scope != row.scope or row.parts != row.definition.parts(has_groups):
                return None
            scope = row.reduction
        elif row.parts != Parts.ENVIRONMENTS and scope != row.scope:
            return None
        name = "/".join([row.split, *([] if scope is None else [scope]), row.metric])
        found = self.values.get(column.dataset, {}).get(column.algorithm, {}).get(name)
        return None if found is None else tuple(found)


def published_values(published: StoredPublished | None, asked: Estimator) -> PublishedValues:
    """If the user asked for an estimator, the paper's ECEs stand beside that one's rows."""
    if not published:
        return PublishedValues()
    if not published.ece or asked != DEFAULT_ESTIMATOR:
        return PublishedValues(published.values)
    estimator = Estimator(published.ece.estimator, published.ece.bins, published.ece.batch)
    return PublishedValues(published.values, None if estimator == asked else estimator)


def source_notes(published: StoredPublished, rows: Sequence[Row]) -> Iterator[Note]:
    """For a table that shows some of these values."""
    yield note("published", KEY, source=published.source)
    if published.source == SOURCE:
        yield note("published_spread", KEY)
    if published.ece and published.ece.inferred and any(row.estimator for row in rows):
        yield note("inferred_estimator", METHOD)


def estimator_notes(published: StoredPublished, rows: Sequence[Row]) -> Iterator[Note]:
    if published.ece and (estimator := next((row.estimator for row in rows if row.estimator), None)):
        name, described = estimator.short_name(), estimator.describe()
        yield note("published_estimator", DETAIL, name=name, estimator=described, inferred=published.ece.inferred)


def other_source_notes(shown: StoredPublished, sweeps: Sequence[Launch]) -> Iterator[Note]:
    source = shown.source, shown.ece
    if others := [sweep.name for sweep in sweeps if (own := sweep.published) and (own.source, own.ece) != source]:
        yield note("other_sources", DETAIL, sweeps=others)
