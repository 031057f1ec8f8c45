"""The arguments of one of timm's networks: those that a sweep file passes, and those that its weights need."""

import dataclasses
import inspect
import json
import math
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from torch import nn

from ...datasets.core.errors import nearest, some_of

SET_BY_US = {"self", "num_classes", "in_chans", "cfg", "device", "dtype"}
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
ONLY_WITH_WEIGHTS: dict[str, dict[str, Any]] = {"fbnetc_100": {"bn_eps": 1e-3}}
"""timm passes these itself, but only when it also loads the weights. A test looks for more in its source."""


class Built(NamedTuple):
    kind: type
    parameter_names: frozenset[str]


def checked_arguments(name: str, given: dict[str, Any], own_options: list[str]) -> dict[str, Any]:
    """`given`, typed and without nulls. Raises ValueError, since some networks would ignore a wrong name."""
    if not given:
        return {}
    types = _argument_types(name)
    for key in given:
        if key in SET_BY_US:
            raise ValueError(f"`{key}` cannot be passed to timm: it follows from the data, the name or the run")
        if key not in types:
            meant = nearest(key, [*own_options, *types])
            meant = "img_size" if key == "image_size" and "img_size" in types else meant
            hint = f"; did you mean {meant!r}?" if meant else f". Valid for {name}: {some_of([*types, *own_options])}"
            raise ValueError(f"unknown key {key!r}{hint}")
    arguments = {key: _from_text(value) for key, value in given.items() if value is not None}
    for key, value in arguments.items():
        if not _fits(value, types[key]):
            raise ValueError(f"for {name}, `{key}` must be {inspect.formatannotation(types[key])}, not {value!r}")
    try:
        _built(name, json.dumps(arguments))
    except Exception as error:
        raise ValueError(f"timm cannot build {name} with {arguments}: {error!r}") from None
    return arguments


def require_pretrained_layers(name: str, arguments: dict[str, Any]) -> None:
    """timm would leave a layer that its weights lack untrained, and only log that."""
    if arguments and (new := _built(name, json.dumps(arguments)).parameter_names - _built(name, "{}").parameter_names):
        hint = "Add `fc_norm: false`" if min(new).startswith("fc_norm.") else "Leave out the argument that adds it"
        raise ValueError(f"the pretrained weights of {name} have no `{min(new)}`. {hint}, or set `pretrained: false`")


def _from_text(value: Any) -> Any:
    """A whole number becomes an int however it is spelled, so that `1` and `1.0` give one key."""
    if isinstance(value, list | tuple):
        return [_from_text(part) for part in value]
    if isinstance(value, dict):
        return {key: _from_text(part) for key, part in value.items()}
    if isinstance(value, str | float):
        with suppress(ValueError):
            if math.isfinite(number := float(value)):
                return int(number) if number.is_integer() else number
    return BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value


def _fits(value: Any, annotation: Any) -> bool:
    """timm checks no types, and would take the text `flase` for true."""
    try:
        adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
        adapter.validate_python(value)
    except ValidationError:
        # timm also takes a layer's name where it asks for the class.
        return isinstance(value, str) and "Module" in str(annotation)
    except (PydanticUserError, NameError):
        return True
    return True


@cache
def _argument_types(name: str) -> dict[str, Any]:
    """Those that the network's constructor names. Its `**kwargs` go to its configuration, or to its base class."""
    types: dict[str, Any] = {}
    for kind in _built(name, "{}").kind.__mro__:
        if kind is nn.Module:
            break
        parameters = inspect.signature(vars(kind).get("__init__", kind)).parameters
        named = {
            key: each for key, each in parameters.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        types |= {key: _type_of(each) for key, each in named.items() if key not in types}
        if len(named) == len(parameters):
            break
        if dataclasses.is_dataclass(configuration := types.get("cfg")):
            types |= {field.name: field.type for field in dataclasses.fields(configuration) if field.name not in types}
    return {key: kind for key, kind in types.items() if key not in SET_BY_US}


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return bool if isinstance(parameter.default, bool) else Any


@cache
def _built(name: str, arguments_json: str) -> Built:
    import timm

    def build() -> Built:
        network = timm.create_model(name, num_classes=0, **json.loads(arguments_json))
        return Built(type(network), frozenset(dict(network.named_parameters())))

    # The meta device allocates nothing, but a few constructors read the values of their tensors.
    with suppress(RuntimeError), torch.device("meta"):
        return build()
    return build()


def arguments_as_trained(name: str) -> dict[str, Any]:
    """`name` has its weights' tag."""
    import timm

    architecture, weights = name.partition(".")[0], timm.models.get_pretrained_cfg(name)
    # For many CLIP weights timm builds GELU, and only notes that they need another activation.
    if weights and "quickgelu" in str(weights.notes).lower() and "quickgelu" not in architecture:
        return {"act_layer": "quick_gelu"}
    return dict(ONLY_WITH_WEIGHTS.get(architecture, {}))
