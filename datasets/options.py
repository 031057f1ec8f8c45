"""The base of everything that a sweep file configures, and the error for input that is wrong."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)


class InputError(Exception):
    """The user can fix this. It is shown without a traceback, and the exit status is 2."""


class Options(BaseModel):
    """Typed fields that reject unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_as_typed(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            result = validate(value)
        except ValidationError as error:
            # People write 5e3 steps, which pydantic does not take for a whole number.
            if not isinstance(value, str) or error.errors()[0]["type"] != "int_parsing":
                raise
            try:
                number = float(value)
            except ValueError:
                raise error from None
            result = validate(number)
        if isinstance(result, Path):
            return Path((info.context or {}).get("folder", "."), result.expanduser()).resolve()
        return result


class Component(Options):
    """A dataset, model or algorithm. Its fields are its options in the sweep file."""

    version: ClassVar[int] = 1
    """Part of every run's key. Raise it when the same options would give other numbers."""

    def options(self) -> dict[str, Any]:
        """The options as they enter a run's key: a file stands for its content, never its path."""
        options = self.model_dump(mode="json", exclude_none=True)
        for name, value in self:
            if isinstance(value, Path):
                options[name] = file_digest(value)
        return options


def digest(value: Any) -> str:
    """Sixteen hex digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
