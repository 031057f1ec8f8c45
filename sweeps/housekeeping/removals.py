"""Files that `clean` offers to delete."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Removal:
    what: str
    """Its line in the preview."""
    files: Sequence[Path]
    """In the order of deletion. The file that makes the others count as whole is first."""
    folders: Sequence[Path] = ()
    """Each goes if that leaves it empty."""

    def carry_out(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)
        for folder in self.folders:
            with suppress(OSError):
                folder.rmdir()


@dataclass
class Offer:
    removals: list[Removal] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """A sentence for each thing that a user might have expected to go."""

    def add(self, what: str, files: Sequence[Path], folders: Sequence[Path] = ()) -> None:
        if files:
            self.removals.append(Removal(what, files, folders))

    @property
    def files(self) -> list[Path]:
        return [path for removal in self.removals for path in removal.files]
