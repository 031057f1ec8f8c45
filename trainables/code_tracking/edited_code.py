"""The code that gives a run its numbers and is not in its key: a user's modules on the path, and edits to shiftsweep.

It stays out of the key so that a refactor retrains nothing. A record keeps it, and a launch compares.
"""

import ast
import importlib.util
import os
import sys
from collections.abc import Container, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ...datasets.core.options import Component, digest, file_digest
from ..models import Model
from ..models.backbones import frozen_backbone
from ..store.syntax import plain_tree
from .checkout import ROOT, checkout
from .own_imports import is_library, place_of
from .user_code import PREFIX, loaded_with, source_of

PACKAGE = "shiftsweep"
MODELS_PACKAGE = f"{PACKAGE}.trainables.models"
ALGORITHMS = f"{PACKAGE}.trainables.algorithms"
TRAINING = (f"{PACKAGE}.trainables.training.loop", f"{PACKAGE}.trainables.training.checkpoints")
"""Every run depends on these modules and on what they import."""
TRANSFORMS = f"{PACKAGE}.trainables.trial.transforms"
EXTRACTION = f"{PACKAGE}.trainables.backend.extraction"
STORAGE = (f"{PACKAGE}.trainables.store", f"{PACKAGE}.trainables.migration")
"""Training imports these, but they compute no number."""


class EditedCode:
    """Finds a run's code by following imports. It reads each file once, so one instance sees one version of it."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, list[str]] | None] = {}
        self._closures: dict[tuple[str, ...], dict[str, str]] = {}

    def of_run(self, dataset: Component, model: Model, algorithm: Component) -> dict[str, str]:
        """Names and digests of all the edited code that a run depends on, the training loop's included."""
        code = self.of(dataset, model, algorithm) | self._closure(TRAINING)
        if frozen_backbone(model):
            code |= self.of_features(dataset, model)
        for component in (model, algorithm):
            code |= _nested_files(component)
        return code

    def of_transforms(self, adapter: Component | None = None) -> dict[str, str]:
        """What a derived run depends on besides `of_run`."""
        return self._closure((TRANSFORMS,)) | (self.of(adapter) | _nested_files(adapter) if adapter else {})

    def of_network(self, component: Component) -> dict[str, str]:
        """The part of `of_run` that a model, or an algorithm that adapts one, may build a network with."""
        return self.of(component) | self._closure((MODELS_PACKAGE,)) | _nested_files(component)

    def of_features(self, dataset: Component, model: Model) -> dict[str, str]:
        """The edited code that a frozen backbone's cached features depend on."""
        return self.of(dataset, model) | self._closure((EXTRACTION,))

    def of(self, *components: Component) -> dict[str, str]:
        """Module names and digests. Empty for built-in components as released."""
        # Not pydantic's classes, which would pass for a user's if it was installed from its source.
        kinds = (kind for component in components for kind in type(component).__mro__ if issubclass(kind, Component))
        return self._closure(tuple(kind.__module__ for kind in kinds))

    def imported_by(self, module: str) -> dict[str, str]:
        """The user's modules on Python's path that one of their files imports, with their digests."""
        return {name: found for name, found in self._closure((module,)).items() if not name.startswith(f"{PACKAGE}.")}

    def _closure(self, roots: tuple[str, ...]) -> dict[str, str]:
        if roots not in self._closures:
            code, seen, waiting = {}, set(), list(roots)
            while waiting:
                if (name := waiting.pop()) not in seen and (module := self._module(name)):
                    seen.add(name)
                    waiting += module[1]
                    if _is_edited(name):
                        code[os.path.basename(name)] = module[0]
            self._closures[roots] = dict(sorted(code.items()))
        return self._closures[roots]

    def _module(self, name: str) -> tuple[str, list[str]] | None:
        if name not in self._modules:
            self._modules[name] = (_read_own_module if name.startswith(f"{PACKAGE}.") else _read_module)(name)
        return self._modules[name]


def _is_edited(name: str) -> bool:
    """Whether the module is code of the user's that the key leaves out."""
    if name.startswith(f"{PACKAGE}."):
        path = name.removeprefix(f"{PACKAGE}.").replace(".", "/")
        return not {f"{path}.py", f"{path}/__init__.py"}.isdisjoint(checkout().edited)
    return not name.startswith(PREFIX)


def _read_module(name: str) -> tuple[str, list[str]] | None:
    """Its digest and the modules that it imports, or None if it is not one to follow."""
    if name.startswith(PREFIX):
        source = source_of(name)
        return "", [
            *(other for text in source.files.values() for other in _imports(ast.parse(text), "", dict(source.aliases))),
            *(other for module in loaded_with(name) for other in _loaded_with_importlib(module)),
        ]
    path = Path(name) if os.path.isabs(name) else _file_of(name)
    if path is None or name == ALGORITHMS:
        return None
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return file_digest(path)[:16], []
    imported = _imports(
        tree, "" if os.path.isabs(name) else name if path.stem == "__init__" else name.rpartition(".")[0]
    )
    if name.startswith(f"{PACKAGE}."):
        imported = (other for other in imported if other.startswith(f"{PACKAGE}.") and not other.startswith(STORAGE))
    return syntax_digest(tree), list(imported)


# Cached, because a process keeps running the shiftsweep that it imported, whatever is edited later.
_read_own_module = cache(_read_module)


def _loaded_with_importlib(module: ModuleType) -> Iterator[str]:
    """Modules that the user's file holds: each one's name, or its path if it cannot be imported by name."""
    for value in list(vars(module).values()):
        if isinstance(value, ModuleType | FunctionType):
            origin = vars(value) if isinstance(value, ModuleType) else value.__globals__
            name, file = origin.get("__name__", ""), origin.get("__file__") or ""
            if name.startswith(PREFIX) or not os.path.isfile(file):
                continue
            if _file_of(name) == Path(file):
                yield name
            elif getattr(sys.modules.get(name), "__file__", None) != file:
                yield os.path.abspath(file)


def _imports(tree: ast.AST, package: str, in_key: Container[str] = ()) -> Iterator[str]:
    """Every name that may be an imported module. Some are only attributes, and `_file_of` finds no file for them."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = [str(argument.value) for argument in node.args[:1] if isinstance(argument, ast.Constant)]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
            if source == ALGORITHMS:
                # The package imports every algorithm. Follow only those named, so an edit to one marks no other.
                found = (getattr(sys.modules[source], alias.name, None) for alias in node.names)
                names += [kind.__module__ for kind in found if isinstance(kind, type)]
        for parts in (name.split(".") for name in names):
            # `import_module` searches Python's path even for a name that a statement finds beside the file.
            if parts[0] not in in_key or isinstance(node, ast.Call):
                yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def own_module_file(name: str) -> Path | None:
    """The Python file of a user's module that a run's code names."""
    path = None if name.startswith(f"{PACKAGE}.") else _file_of(name)
    return path if path and path.suffix == ".py" else None


def _file_of(name: str) -> Path | None:
    top, *rest = name.split(".")
    if not top:
        return None
    if top == PACKAGE:
        if rest[:1] not in (["datasets"], ["trainables"]):
            return None
        place = ROOT.joinpath(*rest)
    elif is_library(top) or (found := place_of(top)) is None:
        return None
    elif found.is_file():
        return None if rest else found
    else:
        place = found.joinpath(*rest)
    # By exact name, since a file system that ignores case would find erm.py for the class ERM.
    files = {path.name: path for path in place.parent.glob("*.*")}
    candidates = [place / "__init__.py", files.get(f"{place.name}.py")]
    candidates += [path for file, path in files.items() if file.startswith(f"{place.name}.") and path.suffix == ".so"]
    return next((path for path in candidates if path and path.is_file()), None)


def _nested_files(component: Component) -> dict[str, str]:
    """The key hashes the file of a `Path` field, but only the names of paths inside a list or a mapping."""
    nested = (path for _, value in component if not isinstance(value, Path) for path in _paths_in(value))
    return {path.name: file_digest(path)[:16] for path in nested if path.is_file()}


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def syntax_digest(tree: ast.AST) -> str:
    return digest(plain_tree(tree))
