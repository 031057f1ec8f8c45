"""The copies of users' files in a results folder. They are written and read here, but never run."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...datasets.core.errors import InputError
from ..store.files import write_atomically
from ..store.layout import is_key
from ..store.results import Results
from .own_imports import gather
from .user_code import Source


def store_copy(results: Results, source: Source) -> None:
    if source.stored_digest not in (None, source.text_digest):
        # That digest is a hash of the copy's text, which has other comments.
        return
    for name, path in copy_paths(results, source, source.digest).items():
        if not path.exists() or path.read_bytes() != source.files[name].encode():
            write_atomically(path, source.files[name].encode())


def copy_paths(results: Results, source: Source, digest: str) -> dict[str, Path]:
    """Where each of its files lies, if the copy with that digest has it."""
    if not source.helpers:
        return {source.name: results.code_file(digest)}
    return {name: results.code_file_among_several(digest, name) for name in source.files}


def find_copy(results: Results, digest: str) -> Source | None:
    """None if it is missing or was edited."""
    if not is_key(digest):
        return None
    several = results.code_file_among_several(digest, "").rglob("*.py")
    # The folder does not say which of several files `use:` named, but only that one gives the digest.
    for path in [results.code_file(digest), *sorted(several, key=lambda path: len(path.parts))]:
        with suppress(InputError, FileNotFoundError, SyntaxError, ValueError):
            source = gather(path, lambda file: file.read_bytes().decode())
            if digest in (source.digest, source.text_digest):
                return named(source, digest)
    return None


def named(source: Source, digest: str) -> Source:
    return source if digest == source.digest else replace(source, stored_digest=digest)
