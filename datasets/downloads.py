"""Checksummed downloads."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock

from .errors import InputError

log = logging.getLogger("shiftsweep")


@dataclass(frozen=True)
class Download:
    name: str
    urls: tuple[str, ...]
    checksum: str
    """`sha256:...` or `md5:...`"""

    def fetch(self, folder: Path) -> Path:
        """The file in `folder`, downloaded if it is absent. A copy that is there is never replaced."""
        path = folder / self.name
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):
            if path.exists():
                self.verify(path)
                return path
            pooch.get_logger().setLevel(logging.WARNING)
            causes = []
            for url in self.urls:
                log.info("Downloading %s", url)
                try:
                    pooch.retrieve(url, self.checksum, self.name, folder, progressbar=True)
                    return path
                except ValueError:
                    causes.append(f"{url}: wrong checksum (an error page or half a file?)")
                except OSError as error:
                    causes.append(f"{url}: {str(error)[:200]}")
        raise InputError(
            "\n  ".join([f"could not download {self.name}:", *causes])
            + f"\nPut a copy at {path} by hand ({self.checksum}), or name your data with --data-dir."
        )

    def verify(self, path: Path) -> None:
        algorithm, expected = self.checksum.split(":")
        if pooch.file_hash(str(path), algorithm) != expected:
            raise InputError(
                f"{path} has the wrong checksum (an error page or half a file?). "
                f"Delete it to download it again, or put a copy of {self.urls[0]} there by hand."
            )
