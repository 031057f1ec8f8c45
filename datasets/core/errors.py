"""Errors in the user's input, and suggestions for what they meant."""

import re
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """The user can fix this. It is shown without a traceback, and the exit status is 2."""


def listing(heading: str, items: list[str], limit: int = 20) -> str:
    """A heading, and under it at most `limit` indented items."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "\n  ".join([f"{heading}:", *items[:limit], *more])


def some_of(names: Sequence[str], limit: int = 12) -> str:
    return ", ".join(names[:limit]) + f" and {len(names) - limit:,} more" * (len(names) > limit) or "none"


def nearest(typed: str, valid: Iterable[str], abbreviated: bool = False) -> str | None:
    """A valid name that differs only by case, separators or a typo. With `abbreviated`, a prefix matches too."""
    word = _normalized(typed[:100])
    names = {name: _normalized(name) for name in valid}
    tests = [
        lambda name: name == word,
        # In a short word, a replaced letter gives a different word, as with l1 and l2.
        lambda name: _edit_distance(word, name, replace=len(word) > 3 or word.isdecimal()) <= 1,
        lambda name: abbreviated and len(word) >= 3 and name.startswith(word),
        lambda name: len(word) >= 10 and _edit_distance(word, name, replace=True) <= 2,
    ]
    return next((name for test in tests for name, normalized in names.items() if test(normalized)), None)


def _normalized(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _edit_distance(first: str, second: str, replace: bool) -> int:
    """Letters added, dropped, swapped or, if allowed, replaced. Any number above 2 comes out as 3."""

    def count(a: str, b: str, left: int) -> int:
        while a and b and a[0] == b[0]:
            a, b = a[1:], b[1:]
        if a == b or not left:
            return int(a != b)
        rests = [(a[1:], b), (a, b[1:]), *[(a[1:], b[1:])] * replace, *[(a[2:], b[2:])] * (a[:2] == b[1::-1])]
        return 1 + min(count(*rest, left - 1) for rest in rests)

    return count(first, second, 2)
