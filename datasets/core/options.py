"""The base of everything that a sweep file configures."""

import hashlib
import json
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import to_jsonable_python

from .errors import InputError


@dataclass
class Paths:
    folder: Path = Path()
    """Relative paths start here: the sweep file's folder."""
    known: dict[str, Path] = field(default_factory=dict)
    """Each path as typed, and resolved. On a cluster it is filled beforehand with the uploaded copies."""
    texts: dict[Path, str] = field(default_factory=dict)
    """The text of each of the user's Python files, read once for a launch."""
    sources: dict[Path, Any] = field(default_factory=dict)
    """The `Source` of each file that `use:` names, so that its imports are followed once too."""
    as_stored: Callable[[Any], Any] | None = None
    """Gives a `Source` the digest under which the results folder has runs of the same code."""

    def resolve(self, typed: str | Path) -> Path:
        name = str(typed).replace("\\", "/")
        if name not in self.known:
            self.known[name] = (self.folder / Path(name).expanduser()).resolve()
        return self.known[name]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [value]


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | float | list[str | float])]
"""An option that takes one value or a list."""


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("shiftsweep.")


class Options(BaseModel):
    """Typed fields that reject unknown keys, NaN and infinity. A field's docstring is its help in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Built-in classes only, since the schema lists no others. pydantic finds docstrings by parsing the class's
        # source again, which raises on some valid user files, such as one with a form feed.
        cls.model_config["use_attribute_docstrings"] = is_built_in(cls)

    @field_validator("*", mode="wrap")
    @classmethod
    def _parse_numbers_and_paths(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            result = validate(value)
        except ValidationError as error:
            # Values arrive as text, and pydantic takes neither "5e3" for an int nor "2" for Literal[2].
            if not isinstance(value, str) or not re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value, re.I):
                raise
            try:
                number = float(value)
            except ValueError:
                raise error from None
            result = validate(int(number) if number.is_integer() else number)
        if isinstance(result, Path):
            return (info.context or Paths()).resolve(result)
        return result


class Component(Options):
    """A dataset, model or algorithm. Its fields are its options in the sweep file."""

    version: ClassVar[int] = 1
    """Part of every run's key. Raise it when the same options would give other numbers."""

    def options(self) -> dict[str, Any]:
        """The options that are hashed into a run's key. A path is replaced by the hash of its file."""
        options = self.model_dump(mode="json", exclude_none=True)
        for name, value in self:
            if isinstance(value, Path):
                options[name] = file_digest(value)
        return options


def exact_name(options: Options) -> str:
    """Equal only for one class with the same options and paths. `repr` and `==` are a user's to redefine."""

    def spelled_out(value: Any) -> Any:
        if isinstance(value, BaseModel):
            kind = type(value)
            fields = {name: getattr(value, name) for name in kind.model_fields} | (value.model_extra or {})
            return [kind.__module__, kind.__qualname__, spelled_out(fields)]
        if isinstance(value, dict):
            return [spelled_out(item) for item in value.items()]
        if isinstance(value, list | tuple):
            return list(map(spelled_out, value))
        return to_jsonable_python(value, bytes_mode="hex", fallback=state_of)

    def state_of(value: Any) -> str:
        return repr(value) if callable(value) else pickle.dumps(value).hex()

    return json.dumps(spelled_out(options))


def digest(value: Any) -> str:
    """Sixteen hex digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
