"""Normalising and checking the names of classes and environments."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

# What Python, pandas, R and spreadsheets write for an empty cell. `NA` may also be a region.
SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
MISSING = {"", "nan", "NaN", "NAN", "<NA>", "NaT", "N/A", "n/a", "?", *SPREADSHEET_ERRORS}
MISSING_LABELS = MISSING | {"NA", "null", "NULL"}
# Spreadsheets and phones autocorrect quotes and hyphens as they are typed.
PLAIN_PUNCTUATION = str.maketrans("‘’“”‐–—−", "''\"\"----")
OVERLAPPING = "in the groups "


def overlapping(groups: Sequence[str]) -> str:
    """The attribute of an example that is in all these groups. Training sees it as one, and scoring as each."""
    return OVERLAPPING + json.dumps(groups, ensure_ascii=False)


def groups_in(attribute: str) -> list[str]:
    """
    >>> groups_in("water"), groups_in(overlapping(["black", "female"])), groups_in(overlapping([]))
    (['water'], ['black', 'female'], [])
    """
    return json.loads(attribute.removeprefix(OVERLAPPING)) if groups_overlap([attribute]) else [attribute]


def groups_overlap(attributes: Iterable[str]) -> bool:
    return any(name.startswith(OVERLAPPING + "[") for name in attributes)


def plain_name(name: str) -> str:
    """Unicode NFC. macOS file names have decomposed accents, and sweep files have composed ones."""
    return unicodedata.normalize("NFC", name)


def whole_number(name: str) -> str:
    """`1.0`, `1,0` and NumPy's `1.00e+00` become `1`. Any other name stays, also `1,000`."""
    if re.fullmatch(r"-?\d\.\d+[eE]\+0\d", name) and float(name).is_integer():
        return str(int(float(name)))
    return re.sub(r"^(-?\d+)[.,](0|00|0{4,})$", r"\1", name)


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """Numbers sort numerically, so that labels 0 to 11 stay the indices 0 to 11."""
    names = sorted(set(labels))
    return sorted(names, key=int) if all(name.removeprefix("-").isdecimal() for name in names) else names


def has_control_characters(name: str) -> bool:
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in name)


def missing_values(what: str, names: Iterable[str], also: Iterable[str] = ()) -> list[str]:
    """A message for each name that marks an empty cell, and would otherwise become a class or an environment."""
    markers = {*(MISSING if what == "environment" else MISSING_LABELS), *also}
    return [
        f"the {what} {name!r} marks a missing value; remove those examples, or if it is a real {what}, rename it"
        for name in sorted(set(names))
        if name.strip() in markers
    ]


def ambiguous_names(what: str, names: Iterable[str]) -> list[str]:
    """A message for each set of names, like `Dog` and `dog`, that may be one or two. A guess could be wrong."""
    spellings, problems = defaultdict(list), []
    for name in sorted(set(names)):
        if has_control_characters(name):
            problems.append(f"the {what} {name!r} holds a control character")
        spellings[_loose_spelling(name)].append(name)
    return problems + [
        f"the {what} is spelled {' and '.join(map(repr, group))}; spell it one way, or make the names differ more"
        for group in spellings.values()
        if len(group) > 1
    ]


def _loose_spelling(name: str) -> str:
    text = unicodedata.normalize("NFKC", name)
    text = "".join(character for character in text if unicodedata.category(character) != "Cf").strip()
    # Single characters stay distinct: in character recognition, `a` and `A` are different classes.
    if len(text) == 1:
        return text
    text = re.sub(r"(?<=[^\W\d_])[_-](?=[^\W\d_])", " ", text.casefold().translate(PLAIN_PUNCTUATION))
    text = " ".join(text.strip("'\"").rstrip(".,;:").split()) or text
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)
