"""Which code this user has launched, and so may be run again from a results folder without asking.

It is noted in the user's own state folder. Whoever sent the results wrote all of them, and a cache may be shared.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs

from ..store.files import write_atomically
from .user_code import Source


def note_launched(source: Source, options: dict[str, Any]) -> None:
    """`options` are those of one of its classes, as a spec has them."""
    # A home folder that is read-only must not stop training.
    with suppress(OSError):
        write_atomically(_note(source, options), os.fsencode(source.path), durable=False)


def as_launched(source: Source, options: dict[str, Any]) -> Source | None:
    """None unless it was launched. It gets the path that it had then, so it finds nothing beside its stored copy."""
    with suppress(OSError):
        return replace(source, path=os.fsdecode(_note(source, options).read_bytes()))
    return None


def _note(source: Source, options: dict[str, Any]) -> Path:
    content = json.dumps([source.syntax_hash, _texts_of(options)], sort_keys=True)
    return platformdirs.user_state_path("shiftsweep") / "launched" / hashlib.sha256(content.encode()).hexdigest()


def _texts_of(value: Any) -> Any:
    """A text may name a module or a file that the code then runs. A number cannot."""
    if isinstance(value, dict):
        return {name: _texts_of(each) for name, each in value.items()}
    if isinstance(value, list):
        return [text for each in value if (text := _texts_of(each)) is not None]
    return value if isinstance(value, str) else None
