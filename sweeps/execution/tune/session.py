"""Starting a private Ray on loopback, or finding and joining a cluster.

Ray is imported late, once its environment is set.
"""

import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....datasets.core.errors import InputError
from ....datasets.core.process import usable_cores
from ....trainables.backend.devices import find_gpus
from ....trainables.code_tracking.checkout import environment_of_a_copy
from ...process.interrupts import StopRequest, handled_by, shielding_children
from ...process.package_copy import copy_package
from ...process.terminal import output_sent_to
from .ray_cleanup import cleaning_up

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""`ray up` leaves it in the head's home folder."""
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # Runs resume by key, so Tune's own snapshots would be work for nothing.
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}


@dataclass(frozen=True)
class RaySession:
    local: bool
    scratch: Path
    trial_environment: dict[str, str]
    """Variables that Ray's workers were started with other values of, and that trials must get back."""


@contextmanager
def ray_session(address: str | None, log_file: Path, stop: StopRequest) -> Iterator[RaySession]:
    on_head = (Path.home() / BOOTSTRAP_FILE).exists()
    address = address or os.environ.get("RAY_ADDRESS") or ("auto" if on_head else "local")
    if "://" in address:
        raise InputError(
            f"--address {address}: give `auto` or the head's HOST:PORT, from a machine that is part of the cluster. "
            "From outside it, use --cluster, or join with `ray start --address HOST:PORT --num-cpus 0`."
        )
    os.environ.update(RAY_SETTINGS)
    if address == "local":
        # Ray reads this on import. It is the only switch that puts every socket on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with ExitStack() as stack:
        # Ray's sockets live here, and the path of a socket is limited to about 100 bytes.
        short = None if len(tempfile.gettempdir()) < 20 else "/tmp"
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory("", "ss-", short, ignore_cleanup_errors=True)))
        with shielding_children():
            stack.enter_context(cleaning_up(scratch))
        stack.enter_context(output_sent_to(log_file))
        import ray

        from .private_api import leaving_signals_alone

        stack.callback(ray.shutdown)
        stack.enter_context(leaving_signals_alone())
        session = _start_local(scratch) if address == "local" else _join(address, scratch)
        # Ray's native code has set a handler of its own for SIGTERM, which ends the process.
        stack.enter_context(handled_by(stop))
        yield session


def _start_local(scratch: Path) -> RaySession:
    from .private_api import init_local

    # Without this file in its home folder, Ray asks cloud metadata addresses where it is running.
    # `ray_cleanup` also knows Ray's processes by that home folder.
    (scratch / BOOTSTRAP_FILE).write_text("{}")
    home = str(Path.home())
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    cpus, gpus = usable_cores(), find_gpus()[0]
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(scratch))
    try:
        init_local(scratch, cpus, gpus)
    finally:
        os.environ["HOME"] = home
    return RaySession(True, scratch, {"HOME": home})


def _join(address: str, scratch: Path) -> RaySession:
    import ray

    # Ray would refuse a Python whose patch number differs from the head's.
    os.environ.setdefault("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL", "minor")
    if address != "auto":
        _require_listener(address)
    try:
        # Every node gets the driver's code, so no trial trains a key with another version of shiftsweep.
        package = copy_package(scratch / "package")
        ray.init(address, runtime_env={"py_modules": [str(package)], "env_vars": environment_of_a_copy()})
    except Exception as error:
        raise InputError(
            f"could not join the Ray cluster at {address}: {error}\nUse `--address local` to run on this machine."
        ) from None
    return RaySession(False, scratch, {})


def _require_listener(address: str) -> None:
    """Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"--address {address}: no Ray head answers there ({error}). Give `auto` or HOST:PORT."
        ) from None


def find_head(config: dict[str, Any], cluster_file: Path) -> tuple[dict[str, Any], str]:
    """Returns the config as `ray up` completed it, with its SSH key, and the head's address."""
    from ray.autoscaler import sdk

    try:
        # The address first: without a cluster, completing the config would create keys and roles.
        # Ray's provider prints to stdout, which is the table's.
        with redirect_stdout(sys.stderr):
            address = sdk.get_head_node_ip(config)
            return sdk.bootstrap_config(config), address
    except Exception as error:
        raise InputError(f"found no running head for {cluster_file} ({error}). Run `ray up {cluster_file}`.") from None
