"""The top-level `metrics` of a sweep file: the user's own functions."""

import inspect
import math
import re
from typing import Any

from ...datasets.core.options import Paths, digest
from ...trainables.code_tracking.edited_code import EditedCode
from ...trainables.code_tracking.own_metrics import OwnMetric
from ...trainables.metrics import METRICS, Metric
from .header import OwnMetricOptions
from .registry import source_at, user_errors
from .validation import mapping, unknown, validate
from .yaml_input import config_error, key_of

EXAMPLE = "cost: {use: ./cost.py:expected_cost, better: lower}"
MAX_OWN_METRICS = 20


def read_own_metrics(tree: dict[str, Any], paths: Paths) -> tuple[OwnMetric, ...]:
    blocks = mapping(tree.get("metrics"), key_of(tree, "metrics"), EXAMPLE)
    if len(blocks) > MAX_OWN_METRICS:
        raise config_error(key_of(tree, "metrics"), f"a sweep has at most {MAX_OWN_METRICS} metrics of its own")
    return tuple(_read_one(name, mapping(block, name, EXAMPLE), paths) for name, block in blocks.items())


def _read_one(name: str, block: dict[str, Any], paths: Paths) -> OwnMetric:
    if name in (*METRICS, "published_ece"):
        raise config_error(name, f"{name!r} is built in. Give your metric another name")
    if not re.fullmatch(r"[A-Za-z][\w-]{0,49}", name, re.ASCII):
        raise config_error(name, "a metric's name is a letter, then up to 49 letters, digits, underscores or hyphens")
    options, where = validate(OwnMetricOptions, block, name), block["use"]
    file, _, function = options.use.rpartition(":")
    if not file.endswith(".py"):
        raise config_error(where, "expected ./file.py:function")
    with user_errors(where):
        module = (source := source_at(paths, file, where)).load()
    functions = {each: value for each, value in vars(module).items() if callable(value) and not inspect.isclass(value)}
    if function not in functions:
        raise config_error(where, f"{file}: {unknown('function', function, functions)}")
    try:
        signature = inspect.signature(functions[function])
        signature.bind("probabilities", "labels", **({"classes": []} if "classes" in signature.parameters else {}))
    except (TypeError, ValueError):
        raise config_error(where, f"{function} must take (probabilities, labels), and may take `classes`") from None
    definition = Metric(
        key=f"own:{digest([source.digest, function, EditedCode().imported_by(module.__name__)])}",
        title=options.title or str(name),
        better=options.better,
        low=-math.inf,
        high=math.inf,
        decimals=(1 if options.percent else 3) if options.decimals is None else options.decimals,
        percent=options.percent,
    )
    return OwnMetric(str(name), definition, source, function)
