"""A real Ray cluster on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support import wait_until

WORKER = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

sizes = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200_000_000}
node = Node(RayParams(gcs_address=sys.argv[1], include_log_monitor=False, **sizes), head=False)
print("joined", flush=True)
signal.pause()
"""
"""As `ray.cluster_utils` adds a node. `ray start` would join only if Ray may leave loopback."""


@contextlib.contextmanager
def _running(command, environment, stdout):
    with subprocess.Popen(command, env=os.environ | environment, stdout=stdout) as node:
        try:
            yield node
        finally:
            for process in [*psutil.Process(node.pid).children(recursive=True), node]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@contextlib.contextmanager
def ray_head(home, *options):
    """Yields its address and the environment to join it in."""
    # With this file in its home folder, Ray does not ask cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with socket.socket() as free, tempfile.TemporaryDirectory(dir="/tmp") as short:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        environment = {
            "HOME": str(home),
            "RAY_TMPDIR": short,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{port}",
        }
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}"]
        command += ["--include-dashboard=false", "--object-store-memory=200000000", *options]
        with _running(command, environment, subprocess.DEVNULL):
            wait_until((Path(short) / "ray" / "ray_current_cluster").exists)
            yield f"127.0.0.1:{port}", environment


@contextlib.contextmanager
def ray_worker(address, environment, within):
    """A node with one core. `within` is a command that runs the rest of its arguments."""
    with _running([*within, sys.executable, "-P", "-c", WORKER, address], environment, subprocess.PIPE) as node:
        assert b"joined\n" in node.stdout
        yield
