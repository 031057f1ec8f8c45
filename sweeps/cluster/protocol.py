"""What the laptop and the head agree on for `--cluster`."""

from pydantic import BaseModel

REPLY = "shiftsweep-reply:"
"""Comes before the head's reply, since a login shell may print anything first."""
RESULTS = "results"
FILES = "files"
"""The user's files, each under its whole path on the laptop."""
INBOX = "inbox"
"""Laid out like a results folder, with what the laptop had already."""
INBOX_WEIGHTS = f"{INBOX}/weights"


class HeadState(BaseModel):
    running: bool = False
    identity: str | None = None
    """Of the last launch there: a hash of all that would make it another launch."""
    pid: int | None = None
    exit: int | None = None
    text: str = ""
    """For `poll`: the launch's new lines of output."""
    offset: int = 0
    """For `poll`: where those lines end."""
    finished: set[str] = set()
    """For `survey`: the keys of the finished runs."""
    checkpoints: dict[str, int] = {}
    """For `survey`: the step of each run's checkpoint."""
