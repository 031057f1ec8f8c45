"""The commands that Windows cannot run."""

import sys

from ...datasets.core.errors import InputError


def require_posix() -> None:
    if sys.platform == "win32":
        raise InputError("this command needs Linux or macOS. On Windows, run it under WSL 2.")
