"""What a reader must know besides the numbers, as data. `render/wording.py` has a template for each code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from .columns import Column, grouped, short_names, unique

MAX_LISTED = 12
"""A sentence names at most this many things."""


class Level(StrEnum):
    WARNING = "warning"
    """It changes how a number must be read, as a missing seed, an oracle or test inputs that were seen do."""
    RESULT = "result"
    """What the tests found."""
    KEY = "key"
    """What the numbers are, in the line or two under every table."""
    METHOD = "method"
    """How they were made, as a paper's paragraph of method would say it."""
    DETAIL = "detail"
    """Definitions, and what else few readers need."""
    SETTING = "setting"
    """What was fixed, searched or chosen, as an appendix lists it."""


WARNING, RESULT, KEY, METHOD, DETAIL, SETTING = Level


@dataclass(frozen=True)
class Note:
    code: str
    level: Level
    columns: tuple[Column, ...]
    """Those that it is about. Empty if it is about the whole table."""
    values: Mapping[str, Any]
    """All that its template needs: names, numbers, and lists or tuples of those."""
    sweeps: tuple[str, ...] = ()
    """In a table of several sweeps, those of which it is true, unless it is true of all."""


def note(code: str, level: Level, columns: Iterable[Column] = (), /, **values: Any) -> Note:
    return Note(code, level, tuple(columns), values)


def naming(
    code: str, level: Level, columns: Iterable[Column], among: Sequence[Column] | None = None, /, **values: Any
) -> list[Note]:
    """A note with the columns' `names`, or none if there are no columns. `among` lets those names be short."""
    if not (columns := list(columns)):
        return []
    names = [column.name for column in columns] if among is None else short_names(columns, among)
    return [note(code, level, columns, names=names, **values)]


def per_column(code: str, level: Level, found: Iterable[tuple[Column, Any]], /, **values: Any) -> list[Note]:
    """A note whose `each` pairs a column's name with what was found of it. Empty finds are left out."""
    found = [(column, value) for column, value in found if value]
    each = [(column.name, value) for column, value in found]
    return [note(code, level, [column for column, _ in found], each=each, **values)] if found else []


def across_sweeps(by_sweep: Mapping[str, Iterable[Note]]) -> list[Note]:
    """From each sweep's own notes. One that several sweeps have is given once."""
    alike = grouped(((each.code, repr(each.values)), (name, each)) for name in by_sweep for each in by_sweep[name])
    merged = []
    for found in alike.values():
        names, columns = unique(name for name, _ in found), [column for _, each in found for column in each.columns]
        sweeps = tuple(names) if len(names) < len(by_sweep) else ()
        merged.append(replace(found[0][1], columns=tuple(columns), sweeps=sweeps))
    return merged


def span(values: Iterable[float]) -> tuple[float, ...]:
    """The least and the greatest. Empty if there are none."""
    ordered = sorted(values)
    return (ordered[0], ordered[-1]) if ordered else ()
