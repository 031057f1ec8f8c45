"""Published files: verifying a local copy, or downloading one from the first mirror that has it."""

import gzip
import hashlib
import logging
import shutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from ..core.options import digest, file_digest
from .archives import extract
from .folders import Folders
from .locks import file_lock

log = logging.getLogger("shiftsweep")
WRONG_CHECKSUM = "wrong checksum (an error page or half a file?)"


def drive_url(file_id: str) -> str:
    """`confirm` skips the page that Google Drive shows before a large file."""
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


def hugging_face_url(repository: str, revision: str, path: str) -> str:
    return f"https://huggingface.co/datasets/{repository}/resolve/{revision}/{path}"


@dataclass(frozen=True)
class Download:
    name: str
    urls: tuple[str, ...]
    """They are tried in turn, and all give the same bytes."""
    checksum: str | None = None
    """`sha256:...` or `md5:...`, where one is known."""
    size: int | None = None
    """In bytes, where it is known."""
    other_names: tuple[str, ...] = ()
    """What a user's copy may be called."""

    def find(self, folders: Folders, *subfolders: str) -> Path | None:
        """A local copy, not yet verified, in one of `subfolders` or directly in a data folder."""
        names = (self.name, *self.other_names)
        return next(iter(folders.find(*(f"{folder}/{name}" for folder in (*subfolders, ".") for name in names))), None)

    def find_or_fetch(self, folders: Folders, *subfolders: str) -> Path:
        """A verified local copy, or else a download into the first of `subfolders`."""
        if copy := self.find(folders, *subfolders):
            self.verify(copy)
            return copy
        return self.fetch(folders.downloads / subfolders[0])

    def fetch(self, folder: Path) -> Path:
        """The file in `folder`, downloaded if it is absent. A copy that is there is never replaced."""
        # Imported late, since `requests` is slow to import and most launches download nothing.
        from .transfer import Transfer, TransferFailed

        path = folder / self.name
        with file_lock(folder / ".download.lock"):
            if path.exists():
                self.verify(path)
                return path
            # Each address has a partial file of its own, so that the bytes of two are never joined.
            transfers = [
                Transfer(url, folder / f".{self.name}.{digest(url)}.part", self.name, bool(self.checksum))
                for url in self.urls
            ]
            causes = []
            for transfer in transfers:
                log.info("Downloading %s", transfer.url)
                try:
                    transfer.complete()
                    if (fault := self._fault(transfer.partial)) and transfer.was_continued:
                        transfer.discard()
                        transfer.complete()
                        fault = self._fault(transfer.partial)
                except TransferFailed as error:
                    causes.append(f"{transfer.url}: {error}")
                    continue
                if fault:
                    causes.append(f"{transfer.url}: {fault}")
                    transfer.discard()
                    continue
                if not self.checksum:
                    _receipt(path).write_text(file_digest(transfer.partial))
                transfer.partial.rename(path)
                for each in transfers:
                    each.discard()
                return path
        raise InputError(
            "\n  ".join([f"could not download {self.name}:", *causes])
            + f"\nPut a copy at {path} by hand{f' ({self.checksum})' * bool(self.checksum)}, "
            "or name your data with --data-dir."
        )

    def verify(self, path: Path) -> None:
        if fault := self._fault(path):
            raise self.bad_copy(path, fault)

    def is_published(self, verified: Path) -> bool:
        """False for a file that the user brought and that has only its name to show what it is."""
        if self.checksum or self.size:
            return True
        return _receipt(verified).is_file() and _receipt(verified).read_text() == file_digest(verified)

    def bad_copy(self, path: Path, fault: str = WRONG_CHECKSUM) -> InputError:
        return InputError(
            f"{path} has the {fault}. Delete it to download it again, or put a copy of {self.urls[0]} there by hand."
        )

    def _fault(self, path: Path) -> str | None:
        if self.size not in (None, size := path.stat().st_size):
            return f"wrong size ({size:,} bytes, not {self.size:,})"
        if self.checksum:
            algorithm, expected = self.checksum.split(":")
            with path.open("rb") as file:
                found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
            return None if found.hexdigest() == expected else WRONG_CHECKSUM
        return None


def _receipt(path: Path) -> Path:
    """Holds the SHA-256 with which a file that has no known checksum arrived."""
    return path.with_name(f".{path.name}.sha256")


def find_file(folders: Folders, subfolder: str, name: str) -> Path | None:
    """A local copy, in `subfolder` or directly in a data folder."""
    return next(iter(folders.find(f"{subfolder}/{name}", name)), None)


def verified_content(path: Path, md5: str) -> bytes | None:
    """The file's content, decompressed if it is a .gz, or None if that is broken or has another MD5."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return content if has_md5(content, md5) else None


def has_md5(content: bytes, md5: str) -> bool:
    return hashlib.md5(content, usedforsecurity=False).hexdigest() == md5


@dataclass(frozen=True)
class Mirror:
    downloads: Sequence[Download]
    unpack: Callable[[Sequence[Path], Path], None] = extract
    """From the downloaded files to a folder in the dataset's usual layout."""

    def found(self, folders: Folders, subfolders: Sequence[str]) -> list[Path]:
        return [copy for download in self.downloads if (copy := download.find(folders, *subfolders))]


def unpack_first(
    mirrors: Sequence[Mirror], folders: Folders, subfolders: Sequence[str], target: Path, check: Callable[[], object]
) -> bool:
    """Fill `target` from the first mirror that gives what `check` accepts. Those whose files are here come first.

    Returns whether its files are known to be the published ones.
    """
    causes = []
    for mirror in sorted(mirrors, key=lambda mirror: -len(mirror.found(folders, subfolders)) / len(mirror.downloads)):
        files: list[Path] = []
        try:
            files = [download.find_or_fetch(folders, *subfolders) for download in mirror.downloads]
            log.info("Unpacking %s", files[0].name + f" and {len(files) - 1} more" * (len(files) > 1))
            mirror.unpack(files, target)
            check()
            return all(map(Download.is_published, mirror.downloads, files))
        except InputError as error:
            causes.append(f"{files[0]}: {error}" if files and str(files[0].parent) not in str(error) else str(error))
            shutil.rmtree(target)
            target.mkdir()
    raise InputError("\n".join(causes))
