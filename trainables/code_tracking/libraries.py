"""Tells libraries from a user's own modules on Python's path."""

import csv
import importlib.util
import json
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

LIBRARIES = {"torch", "torchvision", "numpy", "scipy"}
"""Too large to read at each launch, wherever they are installed."""


def is_library(top: str) -> bool:
    """Whether this top-level name is a standard module's, or a package index installed it."""
    return top in sys.stdlib_module_names or top in LIBRARIES or (spec_of(top) is not None and place_of(top) is None)


def spec_of(top: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return importlib.util.find_spec(top)
    return None


def place_of(top: str) -> Path | None:
    """The file or folder of a top-level module, unless a package index installed it."""
    if (spec := spec_of(top)) is None:
        return None
    place = Path(next(iter(spec.submodule_search_locations or []), spec.origin or ""))
    return place if place.is_absolute() and (not is_installed(place) or top in _installed_from_source()) else None


def is_installed(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    return any(place.name in _installed_in(place.parent) for place in (path, *path.parents) if place.name)


@cache
def _installed_in(folder: Path) -> set[str]:
    """The files and folders that an installer lists as its own, as after `pip install --target`."""
    records = (distribution.read_text("RECORD") for distribution in metadata.distributions(path=[str(folder)]))
    return {row[0].partition("/")[0] for record in records for row in csv.reader((record or "").splitlines()) if row}


@cache
def _installed_from_source() -> set[str]:
    names = set()
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.keys() & {"dir_info", "vcs_info"} and "conda" not in (distribution.read_text("INSTALLER") or ""):
            names |= {file.parts[0].partition(".")[0] for file in distribution.files or []}
    return names
