"""Lists and ranges as captions and notes word them."""

from collections.abc import Collection, Iterable

from ..summary.notes import MAX_LISTED


def listed(items: Iterable[str], separator: str = ", ", most: int = MAX_LISTED) -> str:
    """The first of them, and how many more there are."""
    items = list(items)
    return separator.join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def and_list(items: Iterable[str], comma: str = "") -> str:
    """Such as `A, B and C`."""
    *others, last = items
    return f"{', '.join(others)}{comma} and {last}" if others else last


def value_range(values: Collection[float]) -> str:
    low, high = (f"{value:.10g}" for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
