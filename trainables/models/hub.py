"""Which pretrained weights a name stands for: a commit on Hugging Face, or the content of the user's files."""

import importlib.util
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ...datasets.core.errors import InputError
from ...datasets.core.options import Paths, digest, file_digest
from ...datasets.storage.folders import Folders

LOCAL = "(local)"
"""Stands for a path in a run's key, where the revision then identifies the content."""
EXTRAS = {"transformers": "text", "peft": "lora", "open_clip": "clip"}


def require_package(package: str, purpose: str) -> None:
    """Raises ValueError. It does not import the package, which takes seconds."""
    if not importlib.util.find_spec(package):
        raise ValueError(
            f"{purpose} needs {package}. In shiftsweep's folder, install it with: pip install -e '.[{EXTRAS[package]}]'"
        )


def entry_name(repository: str, revision: str) -> str:
    return f"weights-{re.sub(r'[^A-Za-z0-9_.-]+', '--', repository).strip('-')}-{revision}"


def commit_of(repository: str, revision: str | None, paths: Paths) -> str:
    """A branch or a tag is looked up once. The cache keeps the answer, so a later upload changes no key."""
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    revision = revision or "main"

    def look_up(entry: Path) -> None:
        (entry / "commit.txt").write_text(_look_up(repository, revision))

    # As one of the sweep's files it is uploaded to a cluster, which then plans the same keys.
    if (name := f"revision-{digest([repository, revision])}") not in paths.known:
        paths.known[name] = Folders.choose().entry(name, look_up) / "commit.txt"
    return paths.known[name].read_text()


def _look_up(repository: str, revision: str) -> str:
    from huggingface_hub import model_info, snapshot_download

    try:
        return str(model_info(repository, revision=revision, timeout=30).sha)
    except Exception as error:
        with suppress(Exception):
            return Path(snapshot_download(repository, revision=revision, local_files_only=True)).name
        raise ValueError(
            f"could not find {repository} at {revision} on Hugging Face ({str(error).strip().splitlines()[0]}). "
            "Check the name and the connection, or give a path that starts with ./"
        ) from None


def download(repository: str, commit: str, patterns: Iterable[str]) -> Path:
    """A folder in Hugging Face's own cache, with those of these files that exist."""
    from huggingface_hub import snapshot_download

    if repository == LOCAL:
        raise InputError(
            "this model's weights came from your own files, and are no longer in the cache. "
            "Launch its sweep again, which copies them there and trains nothing that is finished."
        )
    try:
        return Path(snapshot_download(repository, revision=commit, allow_patterns=list(patterns)))
    except Exception as error:
        raise InputError(
            f"could not get {repository} at {commit} from Hugging Face: {error}\nRun once with a network connection."
        ) from None


def content_of(files: Iterable[Path]) -> str:
    """A revision for the user's own files. Their names do not count."""
    stats = ((file, file.stat()) for file in files)
    return digest(sorted(_digest(file, stat.st_size, stat.st_ctime_ns) for file, stat in stats))


@cache
def _digest(file: Path, size: int, changed: int) -> str:
    return file_digest(file)
