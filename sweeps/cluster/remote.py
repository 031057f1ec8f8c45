"""`--cluster`: send the sweep to the head, follow it, and bring its results back."""

import json
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from ...datasets.core.errors import InputError
from ...datasets.core.options import digest
from ...trainables.code_tracking.checkout import environment_of_a_copy
from ...trainables.store.layout import STATE_FILES, RunFile
from ...trainables.store.results import Results
from ..config.launch_options import LaunchOptions
from ..planning.sweep_plan import SweepPlan
from ..process.interrupts import Signalled
from ..tracking.follow import mirroring
from .exchange import UploadBundle, merge_results
from .head_agent import FILES, INBOX, REPLY, RESULTS, HeadState
from .ssh import SshClient, SshError

log = logging.getLogger("shiftsweep")
POLL_SECONDS = 3
FETCH_SECONDS = 30
UNREACHABLE_SECONDS = 300
HINTS = ("Watch it with:", "Curves:", "Figures:")
"""Lines of the head's output that name commands for the head's own results folder."""


def run_on_cluster(plan: SweepPlan, options: LaunchOptions, after_table: ExitStack) -> int:
    """Returns the exit status."""
    assert options.cluster is not None
    name, results = plan.file.header.name, plan.results
    with tempfile.TemporaryDirectory() as scratch:
        remote = RemoteSweep(SshClient.open(options.cluster), UploadBundle.with_code(Path(scratch)), results, name)
        try:
            remote.send_code()
            if options.stop:
                remote.ask("stop")
                remote.fetch(checkpoints=True)
                log.info("%s is stopped. Its checkpoints are here too, so it can go on there or here.", name)
                return 0
            remote.start(plan, options)
        except SshError as error:
            raise InputError(
                f"the head at {remote.ssh.address} did not take the sweep. "
                f"Has `ray up {options.cluster}` finished?\n{error}"
            ) from None
        try:
            remote.fetch()
            if options.mlflow:
                after_table.enter_context(mirroring(results, name))
            return remote.follow()
        except Signalled:
            log.warning("The sweep goes on at the cluster. Add --stop to end it.")
            raise
        except SshError as error:
            log.error("Lost the head: %s\nThe sweep goes on there, and the same command picks it up.", error)
            return 1


class RemoteSweep:
    def __init__(self, ssh: SshClient, bundle: UploadBundle, results: Results, name: str) -> None:
        self.ssh, self.bundle, self.results, self.name = ssh, bundle, results, name
        self.folder = f"shiftsweep-runs/{digest(name)}"
        self.downloaded = Results(results.cluster_copy(digest(name)))

    def ask(self, action: str, **request: object) -> HeadState:
        """Call a function of `head_agent` on the head."""
        agent = f'cd {self.folder} && PYTHONPATH="$PWD/{self.bundle.code}" python -P -m {__package__}.head_agent'
        output = self.ssh.login_shell(agent, json.dumps({"action": action, **request}))
        return HeadState.model_validate_json(output.rpartition(REPLY)[2].partition("\n")[0])

    def send_code(self) -> None:
        self.ssh.shell(f"mkdir -p {self.folder}/{RESULTS}")
        self.ssh.copy(f"{self.bundle.folder}/packages", f":{self.folder}/", "--ignore-existing")

    def start(self, plan: SweepPlan, options: LaunchOptions) -> None:
        arguments, identity = self.bundle.add_sweep(plan, options)
        on_head = self.ask("survey")
        if on_head.running and on_head.identity == identity:
            log.info("%s is already running at %s; picking it up.", self.name, self.ssh.address)
            return
        if on_head.running:
            log.info("The sweep, its data or the code has changed. Stopping the earlier launch at its checkpoints.")
            self.ask("stop")
            on_head = self.ask("survey")
        log.info("Sending %s to %s:~/%s", self.name, self.ssh.address, self.folder)
        self.bundle.add_results(plan, on_head)
        # Mirrored exactly: an image deleted here must not train there.
        for part in (FILES, INBOX):
            (self.bundle.folder / part).mkdir(exist_ok=True)
            flags = ["-L", "--delete", "--checksum", *_without(f"/{INBOX}/**/{STATE_FILES}")]
            self.ssh.copy(f"{self.bundle.folder}/{part}", f":{self.folder}/", *flags)
        self.ssh.copy(
            f"{self.bundle.folder}/", f":{self.folder}/", "-L", *_without("/packages", f"/{FILES}", f"/{INBOX}")
        )
        self.ask("start", arguments=arguments, identity=identity, environment=environment_of_a_copy())

    def follow(self) -> int:
        offset, failures, fetched = 0, 0, time.monotonic()
        while True:
            try:
                reply = self.ask("poll", offset=offset)
                offset = reply.offset
                for line in reply.text.splitlines():
                    if line and not line.startswith(HINTS):
                        log.info("%s", line)
                if not reply.running or time.monotonic() - fetched > FETCH_SECONDS:
                    self.fetch()
                    fetched = time.monotonic()
                if not reply.running:
                    return _exit_status(reply.exit)
                failures = 0
            except SshError:
                # Counted and not timed, so that a laptop's sleep does not count toward the limit.
                failures += 1
                if failures * POLL_SECONDS > UNREACHABLE_SECONDS:
                    raise
                if failures == 1:
                    log.warning("The head does not answer; trying again.")
            time.sleep(POLL_SECONDS)

    def fetch(self, checkpoints: bool = False) -> None:
        """rsync writes to a separate folder, from which only whole runs enter the results."""
        root = self.downloaded.root
        root.mkdir(parents=True, exist_ok=True)
        skipped = [f"/{path.relative_to(root)}" for path in self.downloaded.machine_only()]
        skipped += [".*", STATE_FILES, *([] if checkpoints else [RunFile.CHECKPOINT])]
        finished = self.ask("survey").finished
        self.ssh.copy(f":{self.folder}/{RESULTS}/", f"{root}/", "--delete", "--delete-excluded", *_without(*skipped))
        merge_results(self.downloaded, self.results, finished, checkpoints)


def _without(*patterns: str) -> list[str]:
    return [f"--exclude={pattern}" for pattern in patterns]


def _exit_status(status: int | None) -> int:
    if status is None or status < 0:
        log.error("The sweep was killed on the head. The same command continues it.")
    return 1 if status is None else 128 - status if status < 0 else status
