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

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@contextlib.contextmanager
def ray_node(environment, *options, within=()):
    """`within` is a command that runs the rest of its arguments."""
    command = [*within, Path(sys.executable).with_name("ray"), "start", "--block", "--object-store-memory=200000000"]
    with subprocess.Popen([*command, *options], env=os.environ | environment, stdout=subprocess.DEVNULL) as node:
        try:
            yield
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
        with ray_node(environment, "--head", f"--port={port}", "--include-dashboard=false", *options):
            wait_until((Path(short) / "ray" / "ray_current_cluster").exists)
            yield f"127.0.0.1:{port}", environment
