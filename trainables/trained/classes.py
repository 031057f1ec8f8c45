"""From a record's model or algorithm back to that object. A user's class comes from its stored copy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ...datasets.core.options import Component, file_digest, is_built_in
from ..code_tracking.edited_code import MODELS_PACKAGE, PACKAGE, EditedCode
from ..code_tracking.launched_code import as_launched
from ..code_tracking.stored_code import find_copy
from ..code_tracking.user_code import Source
from ..models import Model
from ..store.files import ResultsError
from ..store.records import Record, StoredComponent
from ..store.results import Results

Kind = TypeVar("Kind", bound=Component)


@dataclass(frozen=True)
class Rebuilder:
    results: Results
    own_code: bool
    """Whether the user's stored files may be run."""
    trust_code: bool
    """Whether that holds also for code that this user never launched."""

    def kind(self, stored: StoredComponent, built_in: Iterable[type[Kind]]) -> type[Kind]:
        name = stored.class_name
        if not stored.sources:
            candidates: list[Any] = list(built_in)
        else:
            found = vars(self._trusted_source(stored).load())
            candidates = [found.get(name), *found.values()]
        for kind in candidates:
            is_own = isinstance(kind, type) and not is_built_in(kind)
            if isinstance(kind, type) and kind.__name__ == name and is_own == bool(stored.sources):
                return kind
        raise ResultsError(f"this shiftsweep has no {name}. Upgrade it to the version that trained the run.")

    def _trusted_source(self, stored: StoredComponent) -> Source:
        source = self._source(stored)
        needs = f"this needs the class {stored.class_name}, and so would run code from the results folder"
        if not self.own_code:
            raise ResultsError(f"{needs}, which --no-own-code, or `own_code=False`, forbids.")
        if launched := as_launched(source, stored.options):
            return launched
        if not self.trust_code:
            raise ResultsError(
                f"{needs}: {source.path}. You have not launched that code with these options here. If you have read "
                "it or trust its author, add --trust-code, or `trust_code=True`."
            )
        return source

    def _source(self, stored: StoredComponent) -> Source:
        if source := find_copy(self.results, digest := stored.sources[0]):
            return source
        raise ResultsError(
            f"the copy of your {stored.class_name}, {digest} in {self.results.code_folder}, is missing or was edited. "
            "Restore it from a copy, or launch its sweep with the original files."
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


def require_same_code(results: Results, record: Record, component: Component) -> None:
    """Code outside the key is not stored with a run, and an edit to it could build another network."""
    now, trained = EditedCode().of_network(component), record.provenance.code
    known = [trained, *(accepted for _, accepted in results.same_code(record.key))]
    # A module of shiftsweep is listed only while it differs from the release, so either side may lack it.
    built_in = {name for name in now | trained if name.startswith(MODELS_PACKAGE) or name == type(component).__module__}
    own = {name for name in now if name in trained and not name.startswith(f"{PACKAGE}.")}
    for name in sorted(built_in | own):
        if all(code.get(name) != now.get(name) for code in known):
            raise ResultsError(
                f"{type(component).__name__} depends on {name}, which differs from when run {record.key} was trained. "
                "Restore it, or if no number would differ, launch the sweep with `--changed-code keep`."
            )
