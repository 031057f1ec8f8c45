"""Validation whose errors give the place, the cause and the nearest valid name."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ...datasets.core.errors import InputError, nearest, some_of
from ...datasets.core.options import Paths
from .yaml_input import LocatedStr, config_error, key_of, strip_locations

Validated = TypeVar("Validated", bound=BaseModel)

SEARCH_WORDS = ("grid_search", "choice", "uniform", "loguniform", "quniform", "randint", "lograndint")
# What other tools call our settings and algorithms, where spelling would not find them.
SYNONYMS = {
    "learning_rate": "lr",
    "steps": "max_steps",
    "wd": "weight_decay",
    "checkpoint_freq": "eval_every",
    "holdout_fraction": "valid_fraction",
    "data_augmentation": "augment",
    "irm_lambda": "penalty_weight",
    "lambda": "penalty_weight",
    "irm_penalty_anneal_iters": "warmup_steps",
    "threshold": "above",
    "IRM": "IRMv1",
}


def unknown(what: str, name: str, valid: Iterable[str], others: str = "") -> str:
    """`others` continues the list of valid names, which is shown only if none is near."""
    names = [str(name) for name in valid]
    meant = SYNONYMS[name] if SYNONYMS.get(name) in names else nearest(name, names, abbreviated=what != "key")
    hint = f"; did you mean {meant!r}?" if meant else f". Valid here: {some_of(names)}{others}"
    if "epoch" in name and "max_steps" in names:
        hint = "; `max_steps` counts training in steps, of batch_size examples from each environment"
    if re.search(r"[:=：]", name) and what == "key":
        hint = "; write `key: value`, with a colon and a space"
    return f"unknown {what} {name[:100]!r}{hint}"


def require_known(block: dict[str, Any], valid: Iterable[str]) -> None:
    names = list(valid)
    for key in block:
        if key not in names:
            raise config_error(key, unknown("key", key, names))


def mapping(value: Any, where: object, example: str) -> dict[str, Any]:
    """A block of keys. Nothing at all counts as an empty one."""
    if value is not None and not isinstance(value, dict):
        raise config_error(where, f"expected keys and values, such as `{example}`")
    return value or {}


def validate(kind: type[Validated], block: dict[str, Any], where: object, paths: Paths | None = None) -> Validated:
    try:
        return kind.model_validate(strip_locations(block), context=paths)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _explain(dict(first), kind, block, where) from None


def _explain(error: dict[str, Any], kind: type[BaseModel], block: dict[str, Any], where: object) -> InputError:
    value: Any = block
    fields: list[str] = list(kind.model_fields)
    for part in error["loc"]:
        if isinstance(value, dict) and part in value:
            fields = list(kind.model_fields)
            key, value = key_of(value, part), value[part]
            where = key if isinstance(key, LocatedStr) else where
            if part in kind.model_fields:
                kind = _model_in(kind.model_fields[part].annotation) or kind
        elif isinstance(value, list) and isinstance(part, int):
            value = value[part]
    name, cause = error["loc"][-1] if error["loc"] else "", error["type"]
    if cause == "extra_forbidden":
        return config_error(where, unknown("key", str(name), fields))
    if cause == "missing":
        return config_error(where, f"`{name}` is required" if isinstance(name, str) else "too few values")
    if cause == "value_error":
        return config_error(where, str(error["ctx"]["error"]))
    if cause == "literal_error" and isinstance(value, str):
        return config_error(where, unknown("value", value, re.findall(r"'([^']*)'|$", error["ctx"]["expected"])[:-1]))
    wanted = re.sub(r"^Input should be", "expected", error["msg"]).split(", unable to")[0]
    if cause in ("model_type", "dict_type"):
        wanted = "expected keys and values"
    elif cause in ("list_type", "tuple_type"):
        wanted = "expected a list in square brackets"
    return config_error(where, f"{wanted}, not {_shown(value)}{_hint(value, cause)}")


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _shown(value: Any) -> str:
    text = "nothing" if value is None else repr(strip_locations(value))
    return text if len(text) < 80 else text[:77] + "..."


def _hint(value: Any, cause: str) -> str:
    if isinstance(value, list) and cause.endswith("_type"):
        return ". A list is a literal; to try each value, write {grid_search: [...]}"
    if isinstance(value, dict) and len(value) == 1 and cause != "model_type":
        return "; " + unknown("way to search", next(iter(value)), SEARCH_WORDS)
    if isinstance(value, str) and re.fullmatch(r"[\d.]*\d,\d+", value):
        return ". Write numbers with a decimal point and no commas"
    if isinstance(value, str) and value.endswith("%"):
        return ". Write a fraction, such as 0.94"
    return ""
