"""The name under which an import is stored."""

from collections.abc import Callable

from ...datasets.core.errors import InputError
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from ..config.header import check_name


def checked_name(name: str, results: Results, is_same_kind: Callable[[Launch], bool]) -> str:
    """An import may take the place only of an earlier one of its kind."""
    try:
        name = check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    if results.root.exists() and not results.root.is_dir():
        raise InputError(f"--results {results.root} is a file, not a folder")
    if other := next((launch for launch in results.launches(name) if not is_same_kind(launch)), None):
        origin = "imported from another source" if other.is_imported or other.imported_from else "trained"
        raise InputError(f"{results.root} already has a sweep named {name!r}, which was {origin}. Use another --name.")
    return name
