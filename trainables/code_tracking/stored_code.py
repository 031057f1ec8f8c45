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
                return _named(source, digest)
    return None


def as_stored(results: Results, sweep_name: str, source: Source) -> Source:
    """With the digest under which this folder has runs of the same code, which may be a hash of its text."""
    copies = {digest: copy for digest in results.code_digests() if (copy := _equal_copy(results, source, digest))}
    if len(copies) == 1:
        return _named(source, *copies)
    last_used = _last_uses(results, sweep_name)
    if not copies:
        # The folder may have been passed on without them.
        return _named(source, source.text_digest if source.text_digest in last_used else source.digest)

    def preference(digest: str) -> tuple[bool, bool, float, float]:
        written = copy_paths(results, source, digest)[source.name].stat().st_mtime
        return digest in last_used, copies[digest].files == source.files, last_used.get(digest, 0), written

    return _named(source, max(copies, key=preference))


def _named(source: Source, digest: str) -> Source:
    return source if digest == source.digest else replace(source, stored_digest=digest)


def _equal_copy(results: Results, source: Source, digest: str) -> Source | None:
    try:
        texts = {name: path.read_bytes().decode() for name, path in copy_paths(results, source, digest).items()}
    except (OSError, UnicodeError):
        return None
    copy = replace(source, text=texts.pop(source.name), helpers=tuple(texts.items()))
    return copy if digest in (source.digest, copy.text_digest) and copy.syntax_hash == source.syntax_hash else None


def _last_uses(results: Results, sweep_name: str) -> dict[str, float]:
    """For each digest, the time of the sweep's latest launch that has a run of it."""
    return {
        digest: launch.launched
        for launch in results.launches(sweep_name)
        for spec in results.specs(launch)
        for part in (spec.dataset, spec.model, spec.algorithm)
        for digest in part.sources
    }
