"""SSH and rsync to the head of a cluster that `ray up` made."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...datasets.core.errors import InputError
from ..execution.tune.session import find_head

# Hosts are trusted as `ray up` trusts them: cloud machines get a new host key at every launch.
SSH_OPTIONS = {
    "StrictHostKeyChecking": "no",
    "UserKnownHostsFile": os.devnull,
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "LogLevel": "ERROR",
}


class SshError(Exception):
    """The head could not be reached, or a command failed there."""


@dataclass(frozen=True)
class SshClient:
    ssh: list[str]
    user: str
    address: str

    @classmethod
    def open(cls, cluster_file: Path) -> "SshClient":
        try:
            config = yaml.safe_load(cluster_file.read_bytes())
            provider, _ = config["provider"], config["auth"]["ssh_user"]
        except OSError as error:
            raise InputError(f"cannot read {cluster_file}: {error.strerror}") from None
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(f"{cluster_file} is not a Ray cluster file with `provider` and `auth`: {error}") from None
        if config.get("docker"):
            raise InputError("--cluster does not reach into Docker. Use `ray attach`, and run the plain command there.")
        if missing := [tool for tool in ("ssh", "rsync") if not shutil.which(tool)]:
            raise InputError(f"--cluster needs {missing[0]} on this machine")
        address = provider.get("external_head_ip") or provider.get("head_ip")
        if not address:
            config, address = find_head(config, cluster_file)
        auth, options = config["auth"], dict(SSH_OPTIONS)
        if "ssh_proxy_command" in auth:
            options["ProxyCommand"] = auth["ssh_proxy_command"]
        ssh = ["ssh", *(f"-o{name}={value}" for name, value in options.items())]
        if "ssh_private_key" in auth:
            ssh += ["-oIdentitiesOnly=yes", "-i", os.path.expanduser(auth["ssh_private_key"])]
        return cls(ssh, auth["ssh_user"], address)

    def shell(self, command: str, stdin: str = "") -> str:
        return _run([*self.ssh, "-l", self.user, "--", self.address, command], stdin)

    def login_shell(self, command: str, stdin: str) -> str:
        """Run it in the shell that Ray itself uses, so that both find the same Python."""
        return self.shell(f"bash --login -i -c {shlex.quote(f'source ~/.bashrc; {command}')}", stdin)

    def copy(self, source: str, target: str, *options: str) -> None:
        """A path that starts with a colon is on the head."""
        host = f"[{self.address}]" if ":" in self.address else self.address
        ends = [f"{self.user}@{host}{path}" if path.startswith(":") else path for path in (source, target)]
        # 24 means that a file vanished meanwhile, as checkpoints do.
        _run(["rsync", "-rtz", "-e", shlex.join(self.ssh), *options, "--", *ends], ok_statuses=(0, 24))


def _run(command: list[str], stdin: str = "", ok_statuses: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
    if done.returncode not in ok_statuses:
        raise SshError("\n".join(done.stderr.strip().splitlines()[-6:]) or f"{command[0]} exited {done.returncode}")
    return done.stdout
