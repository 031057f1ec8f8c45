"""The command line, run in this process."""

import contextlib
import io
import logging
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from shiftsweep.sweeps.cli import commands


class Done(NamedTuple):
    status: int
    out: str
    messages: str


class CommandLine:
    """`CommandLine(folder)("table")` is `shiftsweep table`, typed in that folder."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self, *arguments):
        out, messages, log = io.StringIO(), io.StringIO(), logging.getLogger("shiftsweep")
        log.setLevel(logging.INFO)
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(out),
            patch.object(commands, "start_logging"),
            patch.object(log, "handlers", [logging.StreamHandler(messages)]),
        ):
            status = commands.main(list(map(str, arguments)))
        return Done(status, out.getvalue(), messages.getvalue())

    def run(self, *arguments):
        return self("run", "sweep.yaml", "--debug", "--no-mlflow", *arguments)
