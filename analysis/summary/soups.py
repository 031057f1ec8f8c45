"""Soups among a table's columns. Each is made already, so no rule of the table chooses its setting or its step."""

from collections.abc import Sequence

from ...trainables.store.launches import PlannedSoup
from .columns import Column
from .runs import step_metric


def soup_of(column: Column) -> PlannedSoup | None:
    return column.runs[0].soup if column.runs else None


def step_metrics_in(soup_column: Column, all_settings: Sequence[Column]) -> set[str | None]:
    """What chose the steps of the runs that a soup draws on. The soup's own spec is that of only one of them."""
    soup = soup_of(soup_column)
    sources = [
        each for each in all_settings if soup and (each.data, each.algorithm) == (soup_column.data, soup.algorithm)
    ]
    return {step_metric(run.spec, None) for column in sources for run in column.runs if run.spec}


def without_soups(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not soup_of(column)]


def with_soups(selected: Sequence[Column], as_read: Sequence[Column]) -> list[Column]:
    """Each soup follows the last column of its algorithm."""
    columns = list(selected)
    for column in reversed(as_read):
        if soup := soup_of(column):
            source = column.data, soup.algorithm
            last = max(place for place, each in enumerate(columns) if (each.data, each.algorithm) == source)
            columns.insert(last + 1, column)
    return columns
