"""Getting one file over HTTP, and continuing where an earlier transfer broke off."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import requests
import urllib3
from requests.adapters import HTTPAdapter
from tqdm import tqdm

# Zenodo refuses the default agent of `requests`. Compression on the way would shift the ranges.
HEADERS = {"User-Agent": "shiftsweep", "Accept-Encoding": "identity"}
TIMEOUT_SECONDS = 60
PAUSES = (0, 2, 10)
"""The seconds before each further try of a transfer that broke and has got no further since."""
WHILE_BUSY = urllib3.Retry(
    total=5,
    connect=0,
    read=False,
    other=0,
    status_forcelist=(429, *range(500, 600)),
    backoff_factor=2,
    raise_on_status=False,
)
"""About a minute in all, unless the server names its own wait."""


class TransferFailed(Exception):
    """This address does not give the file now. Another may."""


class Version(NamedTuple):
    """What the server says of the whole file. Bytes are joined only if both parts come with the same."""

    validator: str | None
    length: int | None

    @classmethod
    def of(cls, response: requests.Response) -> "Version":
        headers = response.headers
        tag, is_part = headers.get("ETag", "W/"), response.status_code == 206
        length = headers.get("Content-Range", "").rpartition("/")[2] if is_part else headers.get("Content-Length", "")
        # A weak tag does not promise equal bytes.
        validator = headers.get("Last-Modified") if tag.startswith("W/") else tag
        return cls(validator, int(length) if length.isdecimal() else None)


def _session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=WHILE_BUSY))
    return session


class Transfer:
    """Writes `url` to `partial`, which outlives a failure so that a later launch can continue."""

    def __init__(self, url: str, partial: Path, title: str, has_checksum: bool) -> None:
        self.url, self.partial, self.title, self.has_checksum = url, partial, title, has_checksum
        self.version_file = partial.with_suffix(".json")
        self.was_continued = False

    def complete(self) -> None:
        furthest, failures = self._size(), 0
        while True:
            try:
                return self._request()
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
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
        with (
            _session() as session,
            session.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response,
        ):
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

    def _receive(self, response: requests.Response, version: Version, start: int) -> None:
        self.was_continued = start > 0
        bar = tqdm(desc=self.title, total=version.length, initial=start, unit="B", unit_scale=True, disable=None)
        # The file is emptied before its new version is noted, so that a kill cannot leave old bytes under it.
        with bar, self.partial.open("ab" if start else "wb") as file:
            self.version_file.write_text(json.dumps(version))
            for block in response.raw.stream(2**20, decode_content=False):
                bar.update(file.write(block))
        if version.length not in (None, self._size()):
            raise requests.ConnectionError(f"the server sent less than its {version.length:,} bytes")
