"""From a name, or `file.py:Class`, to a dataset, model, algorithm or adapter."""

import inspect
import re
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

from ...datasets.base import Dataset
from ...datasets.catalogue import DATASETS
from ...datasets.core.errors import InputError
from ...datasets.core.options import Component, Paths
from ...trainables.adaptation import ADAPTERS, Adapter
from ...trainables.algorithms import ALGORITHMS, Algorithm
from ...trainables.code_tracking.own_imports import gather
from ...trainables.code_tracking.user_code import PREFIX, Source
from ...trainables.models import MODELS, Model
from ..process.driver_guard import raising_on_exit
from .validation import unknown, validate
from .yaml_input import config_error

Kind = TypeVar("Kind", bound=Component)

BUILT_IN: dict[type[Component], dict[str, Any]] = {
    Dataset: DATASETS,
    Model: MODELS,
    Algorithm: ALGORITHMS,
    Adapter: ADAPTERS,
}
OTHERS = {"model": ", or any of timm's as {use: timm, name: NAME}", "dataset": ". A label of your own needs `use:`"}


def resolve(base: type[Kind], name: Any, where: object, paths: Paths) -> type[Kind]:
    what = base.__name__.lower()
    if not isinstance(name, str):
        raise config_error(where, f"expected the name of one {what}, or ./file.py:Class")
    if name in BUILT_IN[base]:
        return BUILT_IN[base][name]
    file, _, class_name = name.rpartition(":")
    if not file.endswith(".py"):
        raise config_error(name, unknown(what, name, BUILT_IN[base], ", or ./file.py:Class" + OTHERS.get(what, "")))
    with user_errors(name):
        own = _own_classes(source_at(paths, file, name).load())
    if class_name not in own:
        raise config_error(name, f"{file}: {unknown('class', class_name, own)}")
    kind = own[class_name]
    if not issubclass(kind, base):
        raise config_error(name, f"{class_name} must extend {base.__module__}.{base.__name__}")
    # The key knows a class by its name and its source, so two that share both would share their runs.
    if class_name != kind.__name__ and any(
        each is not kind and each.__name__ == kind.__name__ for each in own.values()
    ):
        raise config_error(
            name, f"{file} has two classes that were defined as {kind.__name__}. Rename one where it is defined"
        )
    if inspect.isabstract(kind):
        raise config_error(name, f"{class_name} must define {', '.join(sorted(kind.__abstractmethods__))}")
    return cast(type[Kind], kind)


def component(base: type[Kind], block: Any, where: object, paths: Paths) -> Kind:
    """From a name, or from a block with `use` and its options."""
    options = dict(block) if isinstance(block, dict) else {"use": block}
    return validate(resolve(base, options.pop("use", None), where, paths), options, where, paths)


def _own_classes(module: ModuleType) -> dict[str, type]:
    """Those that the file defines, or imports from the files that travel with it."""
    package = module.__name__.partition(".")[0]
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__.partition(".")[0] == package
    }


def source_at(paths: Paths, typed: str, where: str) -> Source:
    if (path := paths.resolve(typed)) not in paths.sources:
        try:
            source = gather(path, lambda file: _read(paths, file))
        except InputError as error:
            raise config_error(where, str(error)) from None
        paths.sources[path] = paths.as_stored(source) if paths.as_stored else source
    return cast(Source, paths.sources[path])


def _read(paths: Paths, path: Path) -> str:
    """Once for a launch, so that an edit made while it runs cannot give its runs two versions."""
    try:
        if path not in paths.texts:
            with tokenize.open(path) as file:
                paths.texts[path] = file.read()
        return paths.texts[path]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


@contextmanager
def user_errors(where: object) -> Iterator[None]:
    """Report an error that passed through the user's own files as bad input, with their lines only."""
    try:
        with raising_on_exit():
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(PREFIX)
        ]
        if not frames and not isinstance(error, SyntaxError | TimeoutError):
            raise
        lines = traceback.StackSummary.extract(iter(frames)).format() + traceback.format_exception_only(error)
        # The package that holds the user's modules has a name that they never wrote.
        shown = re.sub(rf"{PREFIX}\w+\.", "", "".join(lines).rstrip())
        raise config_error(where, f"your code raised an error:\n{shown}") from None
