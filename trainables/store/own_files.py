"""Where a launch found the user's Python files, so that a table can tell whether they have been edited since."""

import os
import tokenize
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from ...datasets.core.options import digest
from .files import Stored
from .syntax import syntax_of


class OwnFile(Stored):
    name: str
    paths: list[str]
    """From the results folder, for a study that moves as a whole, and then absolute, for results that move alone."""
    digest: str
    """Of its syntax tree."""

    @classmethod
    def at(cls, path: str | Path, results: Path, name: str, digest: str) -> Self:
        return cls(name=name, paths=[os.path.relpath(path, results), str(path)], digest=digest)

    def has_changed(self, results: Path) -> bool:
        """The file is parsed, and never run. One that this machine lacks has not changed."""
        if not (found := [results / path for path in self.paths if os.path.isfile(results / path)]):
            return False
        try:
            with tokenize.open(found[0]) as file:
                text = file.read()
        except OSError:
            return False
        except (SyntaxError, UnicodeError):
            return True
        return all(self.digest != digest(syntax_of(text, docstrings)) for docstrings in (False, True))


def changed_files(results: Path, files: Iterable[OwnFile]) -> list[str]:
    return sorted({file.name for file in files if file.has_changed(results)})
