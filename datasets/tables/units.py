"""Spotting a column of units, such as patients, that nobody named. Ignored, it would let validation reward memory.

Rows that share a value are compared with rows of the next value. An age makes both kinds of pair alike, since
neighbouring ages are. A patient's number makes only the first kind alike.
"""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.names import MISSING_LABELS
from .number_text import matches, read_numbers
from .sheet import Coded

USUAL_NAMES = ("units", "unit")
UNIT_NAME = re.compile(
    r"(.* )?(patient|subject|subj|participant|person|individual|user|customer|client|speaker|writer|lesion|donor)"
    r" ?(id|uid|no|nr|nbr|num|number|code|key|name|hash)|"
    r"patient|subject|subj|participant|person|individual|user|customer|client|speaker|writer|lesion|donor|mrn|ptid"
)
ID_NAME = re.compile(r"(.* )?(id|ids|uid|uuid|pid|nbr)")
FEW_UNITS = 5
"""A column with fewer values is a category, whatever its name."""
FEW_VALUES, MANY_VALUES = 20, 50
"""Up to the second, a column that decides the label may be a category that does, so the features must agree too.

Up to the first, they must agree closely.
"""
MAX_VALUES, MAX_ROWS, PAIRS_PER_VALUE, MAX_FEATURES = 2000, 50_000, 5, 30
"""A sample of this size is compared."""


class Known(NamedTuple):
    """What the roles say of each row."""

    labels: np.ndarray
    parts: np.ndarray
    """A number for its environment, official split and group."""
    units: Coded | None


class Suspect(NamedTuple):
    name: str
    values: int
    rows: int
    evidence: str


class _Pairs(NamedTuple):
    """Rows, each with one of the same value and one of the next."""

    rows: np.ndarray
    mates: np.ndarray
    strangers: np.ndarray
    values: np.ndarray


def names_a_unit(name: str) -> bool:
    return bool(UNIT_NAME.fullmatch(re.sub(r"ids$", "id", _words(name))))


def can_be_units(column: Coded, parts: np.ndarray) -> bool:
    """For a column called `unit`. Not if no value recurs, nor if a few are spread over the data, like kg and lb."""
    count = len(column.values)
    is_spread = len(np.unique(parts * count + column.codes)) >= 2 * count
    return 1 < count < len(column.codes) and not (count <= FEW_VALUES and is_spread)


def find_suspects(columns: dict[str, pa.ChunkedArray], known: Known, cleared: Collection[str] = ()) -> list[Suspect]:
    """Among the columns that have no role and are not `cleared`, the likeliest first."""
    rows = np.arange(len(known.labels))
    if known.units:
        # Only what ties several units together can still leak.
        rows = np.unique(known.units.codes, return_index=True)[1]
    found = []
    for name, cells in columns.items():
        has_fractions = matches(cells[:100], r"^-?\d*[.,]\d*[1-9]\d*([eE].*)?$").any()
        if name not in cleared and (names_a_unit(name) or not has_fractions):
            others = [columns[other] for other in sorted(columns) if other != name][:MAX_FEATURES]
            found.append(_examine(name, cells, rows, known, others))
    return sorted(filter(None, found), key=lambda each: (not names_a_unit(each.name), -each.values))


def find_among_groups(
    name: str, groups: pa.ChunkedArray, columns: dict[str, pa.ChunkedArray], known: Known
) -> list[Suspect]:
    """In scikit-learn a "group" is what a unit is here. `known.parts` must leave the groups out."""
    return find_suspects(columns | {name: groups}, known, cleared=columns.keys() - {name})


def unit_refusal(noun: str, suspects: list[Suspect]) -> str:
    name, values, rows, evidence = suspects[0]
    typed = [each.name if re.fullmatch(r"[\w. -]+", each.name) else json.dumps(each.name) for each in suspects]
    return (
        f"the {noun} {name!r} looks like a unit, such as a patient: {rows:,} rows share its {values:,} values, and "
        f"{evidence}. The model would be validated on units that it was trained on. To keep each on one side of every "
        f"split, set `columns: {{unit: {typed[0]}}}`. Only if rows that share a value are independent, as people "
        f"who share a postcode are, set `not_units: [{', '.join(typed)}]`."
    )


def _examine(
    name: str, cells: pa.ChunkedArray, rows: np.ndarray, known: Known, features: list[pa.ChunkedArray]
) -> Suspect | None:
    encoded = pc.dictionary_encode(cells.combine_chunks())
    codes, texts = encoded.indices.to_numpy(), encoded.dictionary
    is_gap = pc.is_in(texts, pa.array(MISSING_LABELS, texts.type)).to_numpy(zero_copy_only=False)
    rows = rows[~is_gap[codes[rows]]]
    counts = np.bincount(codes[rows], minlength=len(texts))
    values, repeats = np.count_nonzero(counts), len(rows) - np.count_nonzero(counts)
    is_named = names_a_unit(name) or (_words(name) == "unit" and not known.units)
    is_id = bool(ID_NAME.fullmatch(_words(name))) and not known.units
    if values < FEW_UNITS or repeats <= 0.01 * len(known.labels):
        return None
    suspect, random = Suspect(name, int(values), len(rows), "it is named like one"), np.random.default_rng(0)
    rows, ranks = _sample(rows, codes, texts, counts, random)
    if _restates_the_roles(rows, ranks, known):
        return None
    if is_named:
        return suspect

    # One who is seen once in each environment has no pair within any.
    within = known.parts if len(_pairs(rows, ranks, known.parts).rows) >= FEW_UNITS else np.zeros_like(known.parts)
    pairs = _without_copies(_pairs(rows, ranks, within), features)
    ratio, is_clear = _label_likeness(pairs, known.labels)
    is_decided = ratio <= 0.2 and (is_clear or (is_id and within is known.parts))
    # With no features to compare, as in a manifest, the labels must do.
    enough = MANY_VALUES if len(features) > 1 else FEW_VALUES
    if (is_id and (is_decided or is_clear)) or (is_decided and values > enough):
        return suspect._replace(evidence="those with one value tend to have one label")
    is_few = values <= FEW_VALUES and not is_id
    if ratio <= 0.2 if is_few else is_id or is_clear:
        # Strangers of the same class, since any category that predicts the label makes rows somewhat alike.
        pairs = _pairs(rows, ranks, within * (known.labels.max() + 1) + known.labels)
        if _are_alike(_without_copies(pairs, features), features, 0.2 if is_few else 0.5):
            return suspect._replace(evidence="those with one value are alike in the other columns")
    return None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _sample(
    rows: np.ndarray, codes: np.ndarray, texts: pa.Array, counts: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows of some values, and each one's rank: numbers in their order, and names in none."""
    present = random.permutation(np.flatnonzero(counts))
    # Where few values recur, more are needed to find some that do.
    chosen = present[: min(MAX_ROWS, MAX_VALUES * len(present) // np.count_nonzero(counts > 1))]
    ranks = np.full(len(texts), -1)
    ranks[chosen[np.argsort(_numbers(texts.take(chosen)), kind="stable")]] = np.arange(len(chosen))
    rows = rows[ranks[codes[rows]] >= 0]
    rows = random.choice(rows, min(len(rows), MAX_ROWS), replace=False)
    return rows, ranks[codes[rows]]


def _numbers(cells: pa.Array) -> np.ndarray:
    reading = read_numbers(cells)
    return reading.under(next(iter(reading.marks), "."))


def _restates_the_roles(rows: np.ndarray, ranks: np.ndarray, known: Known) -> bool:
    """As a class's number beside its name does."""
    roles = known.parts[rows] * (known.labels.max() + 1) + known.labels[rows]
    return len(np.unique(roles * (ranks.max() + 1) + ranks)) == len(np.unique(roles))


def _pairs(rows: np.ndarray, ranks: np.ndarray, within: np.ndarray) -> _Pairs:
    """All three rows have one number in `within`."""
    order = np.lexsort([ranks, within[rows]])
    rows, ranks = rows[order], ranks[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(ranks) != 0) | (np.diff(within[rows]) != 0)])
    sizes = np.diff(starts, append=len(rows))
    cell = np.repeat(np.arange(len(starts)), sizes)
    place = np.arange(len(rows)) - starts[cell]
    at = np.flatnonzero((place < np.minimum(sizes[cell] - 1, PAIRS_PER_VALUE)) & (cell < len(starts) - 1))
    strangers = rows[starts[cell[at] + 1] + place[at] % sizes[cell[at] + 1]]
    pairs = _Pairs(rows[at], rows[at + 1], strangers, ranks[at])
    return _Pairs(*(each[within[strangers] == within[rows[at]]] for each in pairs))


def _without_copies(pairs: _Pairs, features: list[pa.ChunkedArray]) -> _Pairs:
    """Rows that are equal throughout are kept together as copies already."""
    if len(features) < 2:
        return pairs
    differs = np.zeros(len(pairs.rows), bool)
    for cells in features:
        differs |= pc.not_equal(cells.take(pairs.rows), cells.take(pairs.mates)).to_numpy()
    return _Pairs(*(each[differs] for each in pairs))


def _label_likeness(pairs: _Pairs, labels: np.ndarray) -> tuple[float, bool]:
    """How often mates disagree, as a share of how often strangers do, and whether chance cannot explain the gap."""
    _, value, counts = np.unique(pairs.values, return_inverse=True, return_counts=True)
    mates, strangers = (
        np.bincount(value, labels[pairs.rows] != labels[others]) / counts for others in (pairs.mates, pairs.strangers)
    )
    at_random = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    # If neighbours mostly agree too, the label follows a quantity.
    if len(counts) < FEW_UNITS or strangers.mean() <= 0.4 * at_random:
        return 1, False
    gaps = strangers - mates
    return mates.mean() / strangers.mean(), gaps.sum() > 3 * np.sqrt(np.square(gaps).sum())


def _are_alike(pairs: _Pairs, features: list[pa.ChunkedArray], share: float) -> bool:
    """Whether mates are at most that share as far apart as strangers, in half of the features or more."""
    if len(np.unique(pairs.values)) < FEW_UNITS:
        return False
    nearer = []
    for cells in features:
        encoded = pc.dictionary_encode(cells.take(np.concatenate(pairs[:3])).combine_chunks())
        numbers, codes = _numbers(encoded.dictionary), encoded.indices.to_numpy().reshape(3, -1)
        if np.isnan(numbers).mean() < 0.5:
            ranks = np.argsort(np.argsort(numbers))[codes]
            mates, strangers = np.abs(ranks[1:] - ranks[0]).mean(axis=1)
        else:
            mates, strangers = (codes[1:] != codes[0]).mean(axis=1)
        if strangers:
            nearer.append(mates <= share * strangers)
    return sum(nearer) >= max(2, len(nearer) / 2)
