"""Published files: verifying a local copy, or downloading one from the first mirror that has it.

A broken download continues at the next launch. pooch and huggingface_hub would start its gigabytes again.
"""

import gzip
import hashlib
import json
import logging
import re
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tqdm import tqdm

from ..core.errors import InputError
from ..core.options import digest, file_digest
from .archives import extract
from .folders import Folders
from .locks import file_lock

if TYPE_CHECKING:
    import requests

log = logging.getLogger("shiftsweep")
WRONG_CHECKSUM = "wrong checksum (an error page or half a file?)"
# Zenodo refuses the default agent of `requests`. Compression on the way would shift the ranges.
HEADERS = {"User-Agent": "shiftsweep", "Accept-Encoding": "identity"}
TIMEOUT_SECONDS = 60
PAUSES = (0, 2, 10)
"""The seconds before each further try of a transfer that broke and has got no further since."""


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
                    transfer.complete(self._fault)
                except TransferFailed as error:
                    causes.append(f"{transfer.url}: {error}")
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


class TransferFailed(Exception):
    """This address does not give the file now. Another may."""


class Version(NamedTuple):
    """What the server says of the whole file. Bytes are joined only if both parts come with the same."""

    validator: str | None
    length: int | None

    @classmethod
    def of(cls, response: "requests.Response") -> "Version":
        headers = response.headers
        tag, is_part = headers.get("ETag", "W/"), response.status_code == 206
        length = headers.get("Content-Range", "").rpartition("/")[2] if is_part else headers.get("Content-Length", "")
        # A weak tag does not promise equal bytes.
        validator = headers.get("Last-Modified") if tag.startswith("W/") else tag
        return cls(validator, int(length) if length.isdecimal() else None)


def _get(url: str, headers: dict[str, str]) -> "requests.Response":
    """A busy server is asked again for about a minute, unless it names its own wait."""
    import requests
    from urllib3 import Retry

    busy = (429, *range(500, 600))
    retry = Retry(5, connect=0, read=False, other=0, status_forcelist=busy, backoff_factor=2, raise_on_status=False)
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        return session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)


class Transfer:
    """Writes `url` to `partial`, which outlives a failure so that a later launch can continue."""

    def __init__(self, url: str, partial: Path, title: str, has_checksum: bool) -> None:
        self.url, self.partial, self.title, self.has_checksum = url, partial, title, has_checksum
        self.version_file = partial.with_suffix(".json")
        self.was_continued = False

    def complete(self, fault_of: Callable[[Path], str | None]) -> None:
        self._request_to_the_end()
        if (fault := fault_of(self.partial)) and self.was_continued:
            # The earlier bytes may be those of another edition.
            self.discard()
            self._request_to_the_end()
            fault = fault_of(self.partial)
        if fault:
            self.discard()
            raise TransferFailed(fault)

    def _request_to_the_end(self) -> None:
        # Imported late, since `requests` is slow to import and most launches download nothing.
        import requests
        import urllib3

        furthest, failures = self._size(), 0
        while True:
            try:
                return self._request()
            except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError) as error:
                if self._size() > furthest:
                    furthest, failures = self._size(), 0
                if not furthest or failures == len(PAUSES):
                    kept = f"it broke off after {furthest:,} bytes. " if furthest else ""
                    raise TransferFailed(kept + str(error)[:200]) from None
            time.sleep(PAUSES[failures])
            failures += 1

    def discard(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.version_file.unlink(missing_ok=True)

    def _size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _version_to_continue(self) -> Version | None:
        """None if there is nothing to continue, or if nothing could show that the file has changed since."""
        with suppress(FileNotFoundError, ValueError):
            version = Version(*json.loads(self.version_file.read_bytes()))
            if self._size() and (version.validator or self.has_checksum):
                return version
        return None

    def _request(self) -> None:
        earlier, headers = self._version_to_continue(), dict(HEADERS)
        start = self._size() if earlier else 0
        if earlier and earlier.length == start:
            # It had all arrived, and the launch ended while it was being verified.
            self.was_continued = True
            return None
        if earlier:
            headers["Range"] = f"bytes={start}-"
            headers |= {"If-Range": earlier.validator} if earlier.validator else {}
        with _get(self.url, headers) as response:
            status, version = response.status_code, Version.of(response)
            continues = version == earlier and re.match(rf"bytes {start}-", response.headers.get("Content-Range", ""))
            if earlier and (status == 416 or (status == 206 and not continues)):
                self.discard()
                return self._request()
            if status != 200 and not (status == 206 and continues):
                raise TransferFailed(f"{status} {response.reason}")
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise TransferFailed("it answers with a web page, as for a dead link or a spent quota")
            self._receive(response, version, start if status == 206 else 0)

    def _receive(self, response: "requests.Response", version: Version, start: int) -> None:
        self.was_continued = start > 0
        bar = tqdm(desc=self.title, total=version.length, initial=start, unit="B", unit_scale=True, disable=None)
        # The file is emptied before its new version is noted, so that a kill cannot leave old bytes under it.
        with bar, self.partial.open("ab" if start else "wb") as file:
            self.version_file.write_text(json.dumps(version))
            for block in response.raw.stream(2**20, decode_content=False):
                bar.update(file.write(block))
        if version.length not in (None, self._size()):
            raise ConnectionError(f"the server sent less than its {version.length:,} bytes")
