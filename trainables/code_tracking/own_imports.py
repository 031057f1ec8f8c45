"""Finds what a user's file imports, and tells their own modules from libraries. Nothing is run."""

import ast
import csv
import importlib.util
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from itertools import takewhile
from pathlib import Path

from ...datasets.core.errors import InputError
from .user_code import INIT, Source

log = logging.getLogger("shiftsweep")
MAX_HELPERS = 300
MAX_HELPER_BYTES = 3_000_000
"""Every job carries the text."""
NEVER_TRUE = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}
LIBRARIES = {"torch", "torchvision", "numpy", "scipy"}
"""Too large to read at each launch, wherever they are installed."""


def gather(main: Path, read: Callable[[Path], str]) -> Source:
    """The file `main` with all that it reaches."""
    return _Search(main, read).source()


class _Search:
    def __init__(self, main: Path, read: Callable[[Path], str]) -> None:
        self.main, self.read = main, read
        self.texts = {main: read(main)}
        self.helper_bytes = 0
        self.homes: dict[str, Path] = {}
        """The folder in which each top-level name was found."""
        self.passed_over: set[str] = set()

    def source(self) -> Source:
        waiting = [self.main]
        while waiting:
            file = waiting.pop()
            for found in self._imported_by(file):
                # The main file's packages run only here, so a file that imports no other stays alone.
                for path in (found, *_inits_above(found), *_inits_above(file)):
                    if path not in self.texts:
                        self._add(path)
                        waiting.append(path)
        if len(self.texts) == 1:
            return Source(str(self.main), self.texts[self.main])
        root = os.path.commonpath([*(path.parent for path in self.texts), *self.homes.values()])

        def name(path: Path) -> str:
            return path.relative_to(root).as_posix()

        helpers = sorted((name(path), text) for path, text in self.texts.items() if path != self.main)
        aliases = sorted((top, name(home / top)) for top, home in self.homes.items())
        return Source(str(self.main), self.texts[self.main], name(self.main), tuple(helpers), tuple(aliases))

    def _add(self, path: Path) -> None:
        self.helper_bytes += path.stat().st_size
        if len(self.texts) > MAX_HELPERS or self.helper_bytes > MAX_HELPER_BYTES:
            raise InputError(
                f"{self.main.name} imports more than {MAX_HELPERS} files or {MAX_HELPER_BYTES / 1e6:g} MB of code "
                f"from around it, which is too much to send with every run. {path} passed the limit. "
                "Import less, or move the large part elsewhere and install it on every node"
            )
        self.texts[path] = self.read(path)

    def _imported_by(self, file: Path) -> Iterator[Path]:
        for level, module, names in _imports(ast.parse(self.texts[file], str(file))):
            parts = module.split(".") if module else []
            if not level:
                if home := self._home(parts, names, file):
                    yield from self._reached(home, parts, names)
            elif level <= len(file.parents):
                package = file.parents[level - 1]
                yield from filter(Path.is_file, [package / INIT])
                yield from self._reached(package, parts, names)

    def _home(self, parts: list[str], names: list[str], importer: Path) -> Path | None:
        """The folder from which an absolute import starts, or None to leave it to Python."""
        top = parts[0]
        if top in self.homes or top == "shiftsweep":
            return self.homes.get(top)
        found = self._candidates(parts, names, importer)
        if not found:
            return None
        file, *others = found.values()
        if is_library(top):
            if top not in self.passed_over and not is_installed(file):
                log.warning(
                    "In %s, `%s` is the library of that name. To import %s, rename it or use a relative import.",
                    *(importer.name, top, file),
                )
            self.passed_over.add(top)
            return None
        if others:
            raise InputError(
                f"in {importer}, `{top}` could mean {file} or {others[0]}. Rename one, or use a relative import"
            )
        self.homes[top] = next(iter(found))
        return self.homes[top]

    def _candidates(self, parts: list[str], names: list[str], importer: Path) -> dict[Path, Path]:
        """The nearest folders in which the import finds a file, each with that file."""
        top = parts[0]
        enclosing = [folder for folder in self.main.parents if folder.name == top]
        for homes in (
            [folder.parent for folder in enclosing if (folder / INIT).is_file()][:1],
            [self.main.parent, *(init.parent.parent for init in _inits_above(self.main)[-1:])],
            [folder.parent for folder in enclosing][:1],
        ):
            found = {}
            for home in homes:
                file = next(self._reached(home, parts, names), None)
                # A file timm.py that says `import timm` does not mean itself.
                if file is None or file == importer == home / f"{top}.py":
                    continue
                # As in Python, a folder without __init__.py gives way to a module anywhere on the path.
                if _find(home, top)[0] or not ((spec := spec_of(top)) and spec.origin):
                    found[home] = file
            if found:
                return found
        return {}

    def _reached(self, start: Path, parts: list[str], names: list[str]) -> Iterator[Path]:
        """The files that `from PARTS import NAMES` runs."""
        folder = start
        for part in parts:
            file, package = _find(folder, part)
            if file:
                yield file
            if package is None:
                return
            folder = package
        if names == ["*"] and (folder / INIT).is_file():
            names = list(_exported(ast.parse(self.read(folder / INIT), str(folder / INIT))))
        yield from filter(None, (_find(folder, name)[0] for name in names))


def _find(folder: Path, name: str) -> tuple[Path | None, Path | None]:
    """A module's file if it has one, and its folder if it is a package."""
    spec = FileFinder(str(folder), (SourceFileLoader, [".py"])).find_spec(name)
    if spec is None:
        return None, None
    return Path(spec.origin) if spec.origin else None, folder / name if spec.submodule_search_locations else None


def _inits_above(file: Path) -> list[Path]:
    return list(takewhile(Path.is_file, (folder / INIT for folder in file.parents)))


def _imports(tree: ast.AST) -> Iterator[tuple[int, str, list[str]]]:
    """The dots, the module and the names of each import statement that can run."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from ((0, alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or "", [alias.name for alias in node.names]
        elif isinstance(node, ast.If) and ast.unparse(node.test) in NEVER_TRUE:
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)


def _exported(tree: ast.Module) -> Iterator[str]:
    """The names in `__all__`. A star imports those that are modules."""
    for statement in tree.body:
        if any(isinstance(node, ast.Name) and node.id == "__all__" for node in ast.walk(statement)):
            yield from (str(node.value) for node in ast.walk(statement) if isinstance(node, ast.Constant))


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
