"""Spotting and reading a train/test division in a user's data. Ignored, it would let the test part train."""

import re
from collections.abc import Iterable

from pydantic import model_validator

from .core.errors import InputError
from .core.names import whole_number
from .core.options import Options, Texts
from .storage.index import OFFICIAL_SPLITS

MAX_SPLITS = 12
LEAVE_OUT = "leave_out"
SPLIT_WORD = (
    r"(?:(?:id|ood)[ _-])?(?:train(?:ing)?|trainval|val|valid|validation|crossval|dev|test(?:ing)?|holdout|eval)"
)
SPLIT_NAME = re.compile(rf"{SPLIT_WORD}([ _-]?(set|data|images))?", re.I)
USUAL_NAME = re.compile(
    r"((?P<train>train(ing)?)|((id|ood)[ _-])?(?P<valid>val|valid|validation|crossval|dev)"
    r"|(ood[ _-])?(?P<test>test(ing)?))([ _-]?(set|data|images|\d{4}))?",
    re.I,
)
SPLIT_COLUMN = re.compile(
    r"(\w+[ _-])?(splits?|partition)|subset|set|usage"
    r"|(is[ _-]?)?(train(ing)?|val|valid|test)([ _-](mask|idx|indices))?",
    re.I,
)


def are_split_names(names: Iterable[str]) -> bool:
    """True if two names are like `train` and `val`, or if all contain such a word, as `train2017` does."""
    if len(names := list(names)) > MAX_SPLITS:
        return False
    words_by_name = [set(re.findall("[a-z]+", name.lower())) for name in names]
    trains = [bool(words & {"train", "training"}) for words in words_by_name]
    holds_out = [
        bool(words & {"val", "valid", "validation", "test", "testing", "pred", "dev"}) for words in words_by_name
    ]
    all_contain_one = any(trains) and any(holds_out) and len(names) > 1 and all(map(max, trains, holds_out))
    return all_contain_one or len(list(filter(SPLIT_NAME.fullmatch, names))) > 1


def split_refusal(what: str) -> str:
    return (
        f"{what} looks like a division into training and test examples. To follow it, name it in "
        "`columns: {split: NAME}`. If it means something else, or its test part may train, set `ignore_split: true`"
    )


class SplitValues(Options):
    """What the data calls each official split: one value or a list. Names such as `val` and `dev` need no entry."""

    train: Texts = ()
    """The values of the examples that train."""
    valid: Texts = ()
    """The values of the validation examples."""
    test: Texts = ()
    """The values of the test examples."""
    leave_out: Texts = ()
    """The values of examples that are not used at all."""

    @model_validator(mode="after")
    def _each_value_once(self) -> "SplitValues":
        keys = [_key(value) for _, values in self for value in values]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"{twice[0]!r} is given twice")
        return self

    def meanings(self, found: set[tuple[str, str]]) -> dict[str, str]:
        """From the data's pairs of environment and value, each value's official split or LEAVE_OUT."""
        values = sorted({value for _, value in found})
        shown = ", ".join(map(repr, values[:MAX_SPLITS])) + ", ..." * (len(values) > MAX_SPLITS)
        given = {_key(value): split for split, listed in self for value in listed}
        if absent := sorted(given.keys() - set(map(_key, values))):
            raise InputError(f"`splits` names {absent[0]!r}, but the data's splits are {shown}")
        meanings = {value: given.get(_key(value)) or usual_meaning(value) for value in values}
        if unknown := [value for value, meaning in meanings.items() if not meaning]:
            raise UnknownSplit(
                f"it is not clear which split {unknown[0]!r} is, of {shown}. Say what the values mean, as in "
                f"`splits: {{train: 0, valid: 1, test: 2}}`, or leave these examples out with "
                f"`splits: {{{LEAVE_OUT}: {unknown[0]!r}}}`",
                unknown[0],
            )
        # WILDS has `id_val` and `val`. Within one environment, they would be scored as one.
        first: dict[tuple[str, str], str] = {}
        for environment, value in sorted(found):
            other = first.setdefault((environment, meanings[value]), value)
            if _key(other) != _key(value) and not {_key(other), _key(value)} <= given.keys():
                raise InputError(
                    f"both {other!r} and {value!r} would be the split `{meanings[value]}` of {environment!r}. "
                    f"In `splits`, list both under `{meanings[value]}`, or one under `{LEAVE_OUT}`"
                )
        if "train" not in meanings.values():
            raise InputError(f"none of the splits {shown} trains. Say which does, with `splits: {{train: VALUE}}`")
        return meanings


class UnknownSplit(InputError):
    def __init__(self, message: str, value: str = "") -> None:
        super().__init__(message)
        self.value = value


def _key(value: str) -> str:
    return whole_number(value.strip().casefold())


def usual_meaning(value: str) -> str:
    match = USUAL_NAME.fullmatch(value.strip())
    return next((split for split in OFFICIAL_SPLITS if match and match[split]), "")
