"""From a record's model or algorithm back to that object. A user's class comes from its stored copy."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ...datasets.core.errors import InputError
from ...datasets.core.options import Component, file_digest, is_built_in
from ..code_tracking.edited_code import EditedCode
from ..code_tracking.own_imports import gather
from ..code_tracking.user_code import Source
from ..models import Model
from ..store.files import ResultsError
from ..store.records import Record, StoredComponent
from ..store.results import Results

log = logging.getLogger("shiftsweep")
Kind = TypeVar("Kind", bound=Component)


@dataclass(frozen=True)
class Rebuilder:
    results: Results
    own_code: bool
    """Whether the user's stored files may be run."""

    def kind(self, stored: StoredComponent, built_in: Iterable[type[Kind]]) -> type[Kind]:
        name = stored.class_name
        if not stored.sources:
            candidates: list[Any] = list(built_in)
        elif not self.own_code:
            raise ResultsError(f"this needs the class {name}, and so would run code from {self.results.code_folder}")
        else:
            source = self._source(stored)
            log.info("Running %s, the stored copy of your %s.", source.path, name)
            found = vars(source.load())
            candidates = [found.get(name), *found.values()]
        for kind in candidates:
            is_own = isinstance(kind, type) and not is_built_in(kind)
            if isinstance(kind, type) and kind.__name__ == name and is_own == bool(stored.sources):
                return kind
        raise ResultsError(f"this shiftsweep has no {name}. Upgrade it to the version that trained the run.")

    def _source(self, stored: StoredComponent) -> Source:
        """Only text that has the recorded digest is run."""
        digest = stored.sources[0]
        several = self.results.code_file_among_several(digest, "").rglob("*.py")
        # The folder does not say which of several files `use:` named, but only that one gives the digest.
        for path in [self.results.code_file(digest), *sorted(several, key=lambda path: len(path.parts))]:
            with suppress(InputError, FileNotFoundError, SyntaxError, ValueError):
                if (source := gather(path, lambda file: file.read_bytes().decode())).digest == digest:
                    return source
        raise ResultsError(
            f"the copy of your {stored.class_name}, {digest} in {self.results.code_folder}, is missing or was edited. "
            "Launching its sweep with the original files stores it again."
        )


def with_options(kind: type[Kind], stored: StoredComponent, files: Mapping[str, Path]) -> Kind:
    """A key holds a file's digest in place of its path. `files` has the path for each digest."""
    options = {
        name: files.get(value, value) if isinstance(value, str) else value for name, value in stored.options.items()
    }
    try:
        made = kind.model_validate(options, by_name=True)
        for name, value in made:
            if isinstance(value, Path) and not (value.is_file() and file_digest(value) == stored.options.get(name)):
                raise ResultsError(
                    f"{stored.class_name} needs the file that its option `{name}` named in training, unchanged. "
                    "Say where it is with --file, or `files=`."
                )
        # A key leaves out an option that was null, also where that is not the default.
        if nulls := made.options().keys() - stored.options.keys():
            made = kind.model_validate(options | dict.fromkeys(nulls), by_name=True)
    except ValidationError as error:
        raise ResultsError(f"{stored.class_name} does not accept the options in the run's record: {error}") from None
    if made.options() != stored.options:
        raise ResultsError(f"{stored.class_name} turns its recorded options {stored.options} into {made.options()}")
    if isinstance(made, Model) and made.version != stored.version:
        raise ResultsError(
            f"the run has version {stored.version} of {stored.class_name}, and this shiftsweep has {made.version}, "
            "which may predict otherwise. Load it with the version that trained it."
        )
    return made


def require_same_helpers(results: Results, record: Record, component: Component) -> None:
    """Modules on Python's path are not stored with a run, and an edited one could build another network."""
    if is_built_in(kind := type(component)):
        return
    known = [record.provenance.code, *(accepted for _, accepted in results.same_code(record.key))]
    for name, found in EditedCode().imported_by(kind.__module__).items():
        if name in record.provenance.code and all(code.get(name) != found for code in known):
            raise ResultsError(
                f"{kind.__name__} imports {name}, which has been edited since run {record.key} was trained. Restore "
                "it, or if no number would differ, launch the sweep with `--changed-code keep`."
            )
