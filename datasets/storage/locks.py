"""File locks, on file systems that may not have them.

Not with filelock. Its shared lock is an SQLite database, which each holder must be able to write, and where a file
system has no locks it takes a plain file for one.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..core.errors import InputError

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def file_lock(path: Path, wait: bool = True) -> Iterator[None]:
    """The system releases it when its holder dies. Without `wait`, a lock that is held raises BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            raise InputError(
                f"the file system of {path.parent} has no file locks ({error.strerror}), so two processes could "
                "write one file. Choose a folder on another with --results, --data-dir or SHIFTSWEEP_CACHE, "
                "or have it mounted with flock."
            ) from None
        yield


@contextmanager
def shared_use(path: Path) -> Iterator[None]:
    """Any number of processes can hold it, but none beside `sole_use`, which it waits for."""
    with ExitStack() as stack:
        # Where this fails, as on a read-only disk, so does `sole_use`.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Only for reading, since the file may be another user's.
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY | os.O_CREAT, 0o666))
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def sole_use(path: Path, what: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(path, wait=False))
        except BlockingIOError:
            raise InputError(f"{what} is in use by a launch or an import. Try again when that has ended.") from None
        yield
