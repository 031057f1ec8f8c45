"""A user's Python file and those that it imports. Their text is sent to the workers, and their syntax is in the key.

They load as one package that is named for their digest, so no other method, version or library can meet them.
"""

import builtins
import hashlib
import importlib
import io
import json
import linecache
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from ...datasets.core.options import digest
from ..store.syntax import syntax_of

PREFIX = "shiftsweep_user_"
INIT = "__init__.py"
READS_DOCSTRINGS = re.compile(r"'(__doc__|getdoc)'")


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    name: str = INIT
    """The file's path from the folder that holds all the files. A file that is alone stands for the whole package."""
    helpers: tuple[tuple[str, str], ...] = ()
    """The name and text of each other file."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Each name that an absolute import finds among these files, and the path of that module without `.py`."""
    stored_digest: str | None = None
    """The `text_digest` under which a results folder has runs of the same code."""

    @property
    def digest(self) -> str:
        """Its name in keys."""
        return self.stored_digest or self.syntax_hash[:16]

    @cached_property
    def syntax_hash(self) -> str:
        return _whole_hash([self.name, self.file_hashes, self.aliases])

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """Of each file's syntax. Docstrings count only for code that reads them."""
        trees = {name: syntax_of(text) for name, text in self.files.items()}
        if READS_DOCSTRINGS.search(repr(trees)):
            trees = {name: syntax_of(text, docstrings=True) for name, text in self.files.items()}
        return {name: _whole_hash(tree) for name, tree in trees.items()}

    @property
    def text_digest(self) -> str:
        """Its name in the keys of runs that were stored before keys followed the syntax."""
        if self.helpers:
            return digest([self.name, self.files, self.aliases])
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    @property
    def files(self) -> dict[str, str]:
        return {self.name: self.text, **dict(self.helpers)}

    def path_of(self, name: str) -> str:
        return self.path if name == self.name else str(Path(self.path).parents[self.name.count("/")] / name)

    def shown_name(self, name: str) -> str:
        return name if self.helpers else Path(self.path).name

    def load(self) -> ModuleType:
        """Run the file once. A helper runs when it is first imported."""
        # Tracebacks then show the user's lines on a node that lacks the files, or has run another version of them.
        for name, text in self.files.items():
            path = self.path_of(name)
            linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)
        if PREFIX + self.digest not in _packages:
            _Package(self).load()
        return sys.modules[_packages[PREFIX + self.digest].main]


def _whole_hash(value: Any) -> str:
    """`digest` is its start. That is too short to decide whether a stranger's code may run."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def sources_of(*components: object) -> list[Source]:
    """The user's files that define these components. Empty if all are built in."""
    packages = {type(component).__module__.partition(".")[0] for component in components}
    return [source_of(name) for name in sorted(packages) if name.startswith(PREFIX)]


def source_of(module: str) -> Source:
    return _packages[module.partition(".")[0]].source


def loaded_with(module: str) -> list[ModuleType]:
    """The modules that ran when its source was loaded. Unlike those imported later, they are the same on each node."""
    return _packages[module.partition(".")[0]].loaded_first


class _Package(MetaPathFinder, Loader):
    """Imports one source's modules from their text, never from a disk."""

    def __init__(self, source: Source) -> None:
        self.source, self.name = source, PREFIX + source.digest
        self.aliases = {top: self._module_name(path) for top, path in source.aliases}
        self.files = {self._module_name(name): name for name, _ in source.helpers}
        self.main = self._module_name(source.name)
        if self.main in self.files:
            # idea.py beside a package idea/, which is what `import idea` means.
            self.main += "-py"
        self.files[self.main] = source.name
        self.folders = {
            self._module_name(str(folder)): str(folder)
            for name in source.files
            for folder in PurePosixPath(name).parents
        }
        self.loaded_first: list[ModuleType] = []

    def load(self) -> None:
        _packages[self.name] = self
        sys.meta_path.insert(0, self)
        try:
            importlib.import_module(self.main)
        except BaseException:
            sys.meta_path.remove(self)
            del _packages[self.name]
            for name in self._imported():
                del sys.modules[name]
            raise
        self.loaded_first = [sys.modules[name] for name in self._imported()]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self.name:
            return None
        if name not in self.files and name not in self.folders:
            # With None, Python would go on to the disk, and might run a file that is not in the key.
            raise ModuleNotFoundError(
                f"No module named {name!r} among the files that your import statements name", name=name
            )
        spec = ModuleSpec(name, self)
        if name in self.files:
            spec.origin, spec.has_location = self.source.path_of(self.files[name]), True
        if name in self.folders:
            spec.submodule_search_locations = [self.source.path_of(self.folders[name])]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if self.aliases:
            # Only these modules import through it, so libraries never see the user's names.
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        if file := self.files.get(module.__name__):
            exec(compile(self.source.files[file], self.source.path_of(file), "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self.aliases:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(self.aliases[top] + name.removeprefix(top), globals, locals, fromlist)
        return module if fromlist else sys.modules[self.aliases[top]]

    def _module_name(self, path: str) -> str:
        parts = PurePosixPath(path.removesuffix(".py")).parts
        return ".".join([self.name, *(part.replace(".", "-") for part in parts if part != "__init__")])

    def _imported(self) -> list[str]:
        return [name for name in list(sys.modules) if name.partition(".")[0] == self.name]


_packages: dict[str, _Package] = {}
