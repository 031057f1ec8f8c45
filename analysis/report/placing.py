"""Moving a report into its folder, where it replaces only what an earlier report wrote and nobody has edited."""

import hashlib
import os
import re
from pathlib import Path

from ...datasets.core.errors import listing
from ...trainables.store.files import ResultsError, write_atomically

FIGURES = "figures"
SEAL = re.compile(rb"<!doctype html>\n<!-- shiftsweep (\w+) -->\n(.*)", re.DOTALL)
UNSEALED = re.compile(
    rb'<!doctype html>\n<html lang="en">\n<head>\n.*<h2 id="runs">The runs in each cell</h2>', re.DOTALL
)
"""A report from before pages had a seal."""


def place_report(out: Path, stem: str, page: str, pages: list[Path], drawn: dict[str, bytes]) -> None:
    """`drawn` has the figures by name. If a file is in the way, nothing is written."""
    figures = {out / FIGURES / name: content for name, content in drawn.items()}
    earlier = _earlier_figures(list_file := out / FIGURES / f".{stem}.written", stem)
    in_the_way = [path for path in pages if os.path.lexists(path) and not _is_report(path)]
    in_the_way += [
        path for path, new in figures.items() if os.path.lexists(path) and path not in earlier and _read(path) != new
    ]
    if in_the_way:
        heading = "the report would replace files that shiftsweep did not write, or that were edited since"
        raise ResultsError(f"{listing(heading, list(map(str, in_the_way)))}\nMove them, or name another --out.")
    # An earlier figure could be taken for one of this report.
    for path in earlier:
        path.unlink()
    # The list goes first, so that it has every figure of a report that is interrupted.
    write_atomically(list_file, "".join(f"{path.name} {_checksum(new)}\n" for path, new in figures.items()).encode())
    for path, content in (figures | dict.fromkeys(pages, _sealed(page))).items():
        write_atomically(path, content, durable=False)


def _sealed(page: str) -> bytes:
    """With a checksum, by which it is known wherever it is copied, and only until it is edited."""
    rest = page.removeprefix("<!doctype html>\n").encode()
    return f"<!doctype html>\n<!-- shiftsweep {_checksum(rest)} -->\n".encode() + rest


def _is_report(path: Path) -> bool:
    if seal := SEAL.match(content := _read(path)):
        return seal[1].decode() == _checksum(seal[2])
    return bool(UNSEALED.match(content))


def _earlier_figures(list_file: Path, stem: str) -> set[Path]:
    """Those of this sweep that are as they were written. A list from before checksums has only their names."""
    entries = re.findall(rf"^({stem}--[a-z0-9-]*\.pdf) ?(\w*)$", _read(list_file).decode(errors="replace"), re.M)
    return {
        list_file.with_name(name)
        for name, checksum in entries
        if (content := _read(list_file.with_name(name))) and checksum in ("", _checksum(content))
    }


def _read(path: Path) -> bytes:
    """Empty unless it is a plain file. A link is always the user's."""
    return path.read_bytes() if path.is_file() and not path.is_symlink() else b""


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
