"""Names of classes and environments, as file systems and spreadsheets hand them over."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable


def plain_name(name: str) -> str:
    """macOS stores accents apart from their letters; the sweep file has them joined."""
    return unicodedata.normalize("NFC", name)


def has_control_characters(name: str) -> bool:
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in name)


def ambiguous_names(what: str, names: Iterable[str]) -> list[str]:
    """`Dog` beside `dog`, or `1` beside `1.0`, may be one class or two. Either guess could give wrong numbers."""
    spellings, problems = defaultdict(list), []
    for name in sorted(set(names)):
        if has_control_characters(name):
            problems.append(f"the {what} {name!r} holds a control character")
        visible = "".join(character for character in name if unicodedata.category(character) != "Cf")
        spellings[re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(visible.casefold().split()))].append(name)
    return problems + [
        f"the {what} is spelled {' and '.join(map(repr, each))}; spell it one way, or make the names differ more"
        for each in spellings.values()
        if len(each) > 1
    ]
