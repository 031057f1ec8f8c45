"""The sweep file's JSON Schema, built from the classes that validate it."""

from typing import Any

from pydantic import BaseModel

from ...datasets.base import Dataset
from ...trainables.adaptation import Adapter
from ...trainables.algorithms import Algorithm
from ...trainables.models import Model
from ...trainables.settings import Settings
from .header import Header, OwnMetricOptions, Published, PublishedEce
from .merge import SearchSpaceSwitch
from .placement import Placement
from .registry import BUILT_IN
from .validation import SEARCH_WORDS

Schema = dict[str, Any]
SEARCH = {"$ref": "#/$defs/search"}
# Some editors' YAML reads 1e-3 as text.
NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"}
NAME = {"type": ["string", "number", "boolean", "null"]}
# Help for the keys that are no class's field. A field's help is its docstring.
HELP = {
    "defaults": "Run settings for every dataset and algorithm. Their own blocks override these.",
    "datasets": "A block for each dataset, under its name, or under a label of yours with `use`.",
    "algorithms": "A block for each algorithm, under its name, or under a label of yours with `use`.",
    "use": "A built-in name, or ./file.py:Class.",
    "model": "The network: a name, ./file.py:Class, or a block with `use` and its options.",
    "train_envs": "The environments to train on. By default those that are not tested.",
    "valid_envs": "Environments that only choose steps and settings, as the split `ood_valid`.",
    "test_envs": "The environments to test on, or `each` to hold out every one in turn.",
    "grid_search": "Train with each of these values.",
    "choice": "Draw one of these values.",
    "uniform": "Draw a number from [low, high].",
    "loguniform": "Draw a number from [low, high], evenly in its logarithm.",
    "quniform": "Draw low plus a whole number of steps, given [low, high, step].",
    "randint": "Draw a whole number from [low, high], without high.",
    "lograndint": "Draw a whole number from [low, high], without high, evenly in its logarithm.",
}


def sweep_schema() -> Schema:
    environments = {"anyOf": [{"type": "array", "items": NAME}, {"const": "each"}, NAME, SEARCH]}
    run = _with_help({"model": _one_of(Model)} | dict.fromkeys(("train_envs", "valid_envs", "test_envs"), environments))
    run |= _fields(Settings) | _fields(Placement)
    run |= _with_help({"adapt": _one_of(Adapter, {"type": "null"})}, Settings)
    shared = {name: {"$ref": f"#/$defs/{name}"} for name in run}
    published = {"source": NAME, "ece": _block(_fields(PublishedEce, searchable=False)), "values": {"type": "object"}}
    published_block = {"type": ["object", "null"], "properties": _with_help(published, Published)}
    own_metric = _block(_fields(OwnMetricOptions, searchable=False), optional=False) | {"required": ["use", "better"]}
    metrics = {"type": ["object", "null"], "additionalProperties": own_metric}
    per_dataset = {"datasets": {"type": "object", "description": "Overrides for one dataset only."}}
    blocks = {
        "defaults": _block(shared),
        "datasets": _labelled(Dataset, shared),
        "algorithms": _labelled(Algorithm, shared | per_dataset | _fields(SearchSpaceSwitch, searchable=False)),
    }
    search = _block(_with_help({word: {"type": "array"} for word in SEARCH_WORDS}), optional=False)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "shiftsweep sweep file",
        "type": "object",
        "required": ["datasets", "algorithms"],
        "additionalProperties": False,
        "properties": _fields(Header, searchable=False)
        | _with_help({"name": NAME, "published": published_block, "metrics": metrics}, Header)
        | _with_help(blocks),
        "$defs": run | {"search": search | {"minProperties": 1, "maxProperties": 1}},
    }


def _with_help(properties: Schema, fields_of: type[BaseModel] | None = None) -> Schema:
    return {
        name: schema | {"description": fields_of.model_fields[name].description if fields_of else HELP[name]}
        for name, schema in properties.items()
    }


def _one_of(base: Any, *others: Schema) -> Schema:
    """A name, a class of the user's, or a block with `use` and its options."""
    own_class = {"type": "string", "pattern": r"\.py:"}
    built_in = [
        _block(_with_help({"use": {"const": name}}) | _fields(kind))
        | {"additionalProperties": kind.model_config["extra"] == "allow"}
        for name, kind in BUILT_IN[base].items()
    ]
    own_block = {"type": "object", "properties": _with_help({"use": own_class}), "required": ["use"]}
    return {"anyOf": [{"enum": list(BUILT_IN[base])}, own_class, *built_in, own_block, *others, SEARCH]}


def _block(properties: Schema, optional: bool = True) -> Schema:
    return {
        "type": ["object", "null"] if optional else "object",
        "properties": properties,
        "additionalProperties": False,
    }


def _labelled(base: Any, shared: Schema) -> Schema:
    """A label names its class unless `use` does. A class from the user's file may have any options."""
    blocks = {
        name: _block(_with_help({"use": {"type": "string"}}) | _fields(kind) | shared)
        for name, kind in BUILT_IN[base].items()
    }
    uses = {"type": "object", "required": ["use"]}
    by_use = {
        "type": "object",
        "required": ["use"],
        "properties": _with_help({"use": {"anyOf": [{"enum": list(blocks)}, {"type": "string", "pattern": r"\.py:"}]}})
        | shared,
        "allOf": [{"if": {"properties": {"use": {"const": name}}}, "then": block} for name, block in blocks.items()],
    }
    named = {
        name: {
            "if": uses,
            "then": {"$ref": f"#/properties/{base.__name__.lower()}s/additionalProperties"},
            "else": block,
        }
        for name, block in blocks.items()
    }
    return {"type": "object", "minProperties": 1, "properties": named, "additionalProperties": by_use}


def _fields(kind: type[BaseModel], searchable: bool = True) -> Schema:
    schema = kind.model_json_schema()

    def convert(field: Schema) -> Schema:
        shown = {key: field[key] for key in ("default", "description") if key in field}
        options = []
        for option in field.get("anyOf", [field]):
            option = schema["$defs"][option["$ref"].rpartition("/")[2]] if "$ref" in option else option
            if "properties" in option:
                options.append(_block({name: convert(inner) for name, inner in option["properties"].items()}, False))
            else:
                options.append({key: value for key, value in option.items() if key not in ("title", "format", *shown)})
            if option.get("type") in ("number", "integer"):
                options.append(NUMBER_AS_TEXT)
        return shown | {"anyOf": options + [SEARCH] * searchable}

    return {name: convert(field) for name, field in schema["properties"].items()}
