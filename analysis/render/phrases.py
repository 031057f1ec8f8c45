"""Lists and ranges as captions and notes word them."""

from collections.abc import Collection, Iterable

from ..summary.notes import MAX_LISTED


def listed(items: Iterable[str], separator: str = ", ") -> str:
    """The first MAX_LISTED, and how many more there are."""
    items = list(items)
    more = f" and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else ""
    return separator.join(items[:MAX_LISTED]) + more


def value_range(values: Collection[float]) -> str:
    low, high = (f"{value:.10g}" for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
