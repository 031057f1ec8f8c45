"""Resolving the paths that a sweep file names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Paths:
    folder: Path = Path()
    """Relative paths start here: the sweep file's folder."""
    known: dict[str, Path] = field(default_factory=dict)
    """Each path as typed, and resolved. On a cluster it is filled beforehand with the uploaded copies."""
    texts: dict[Path, str] = field(default_factory=dict)
    """The text of each of the user's Python files, read once for a launch."""
    sources: dict[Path, Any] = field(default_factory=dict)
    """The `Source` of each file that `use:` names, so that its imports are followed once too."""
    as_stored: Callable[[Any], Any] | None = None
    """Gives a `Source` the digest under which the results folder has runs of the same code."""

    def resolve(self, typed: str | Path) -> Path:
        name = str(typed).replace("\\", "/")
        if name not in self.known:
            self.known[name] = (self.folder / Path(name).expanduser()).resolve()
        return self.known[name]
