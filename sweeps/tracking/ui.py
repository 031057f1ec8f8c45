"""`shiftsweep ui`: MLflow's UI on this results folder, on loopback."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ...analysis.summary.launches import choose_launch
from ...datasets.core.errors import InputError
from ...trainables.store.results import Results
from .addresses import MLFLOW_SETTINGS, error_text, tracking_uri, without_password

if TYPE_CHECKING:
    from .mirror import Mirror

log = logging.getLogger("shiftsweep")
HOST = "127.0.0.1"
SERVER_SETTINGS = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    # These would download a catalogue of language models.
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def serve(results: Results, port: int | None, open_browser: bool, sweep_name: str | None = None) -> int:
    """Returns the exit status."""
    name = choose_launch(results, sweep_name, quiet=True).name
    if not os.access(results.root, os.W_OK):
        raise InputError(f"{results.root} is read-only, and MLflow keeps its store there. Name a copy with --results.")
    port, uri = _free_port(port), tracking_uri(results)
    log.info("Bringing MLflow up to date with %s", results.root)
    mirror = _open_mirror(results, uri, name)
    if uri.startswith(("http:", "https:", "databricks")):
        whole = _sync(mirror)
        if name in mirror.experiments:
            log.info("The runs of %r are on the server that MLFLOW_TRACKING_URI names.", name)
            whole &= _add_report(mirror, name)
            if uri.startswith("http"):
                _show(f"{without_password(uri).rstrip('/')}/{mirror.experiments[name].first_page()}", open_browser)
        return 0 if whole else 1
    with _server(results, uri, port) as server:
        _sync(mirror)
        while server.poll() is None and not _listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            page = mirror.experiments[name].first_page() if name in mirror.experiments else "#/experiments"
            _show(f"http://{HOST}:{port}/{page}", open_browser)
            log.info("That address shows %r. Ctrl-C stops the UI.", name)
            for each in mirror.experiments:
                _add_report(mirror, each)
        server.wait()
    log.error("The MLflow server ended. See %s", results.log_file("mlflow-ui"))
    return 1


def _open_mirror(results: Results, uri: str, name: str) -> "Mirror":
    # MLflow reads these as it is imported.
    os.environ.update(MLFLOW_SETTINGS | {"MLFLOW_LOGGING_LEVEL": "WARNING"})
    from .mirror import Mirror

    def on_progress() -> None:
        if line := mirror.progress_line():
            log.info("%s", line)

    try:
        mirror = Mirror(results, uri, name, on_progress)
    except Exception as error:
        cure = "" if os.environ.get("MLFLOW_TRACKING_URI") else f" If {results.mlflow_store} is damaged, delete it."
        raise InputError(f"MLflow's store cannot be opened: {error_text(error)}.{cure}") from None
    return mirror


def _sync(mirror: "Mirror") -> bool:
    try:
        mirror.sync()
    except Exception as error:
        log.warning("MLflow is not up to date: %s", error_text(error))
        if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            log.warning("A server with a password needs MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.")
        return False
    return True


def _add_report(mirror: "Mirror", name: str) -> bool:
    from .reports import add_report

    try:
        add_report(mirror, name)
    except Exception as error:
        log.warning("MLflow has no report of %r: %s", name, error_text(error))
        return False
    return True


def _show(address: str, open_browser: bool) -> None:
    print(address, flush=True)
    if open_browser and sys.stdout.isatty() and (sys.platform != "linux" or "DISPLAY" in os.environ):
        webbrowser.open(address)


@contextmanager
def _server(results: Results, uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """What `mlflow server` would start, with one worker and no job runner, which take seconds and gigabytes."""
    command = [sys.executable, "-P", "-m", "uvicorn", "--host", HOST, "--port", str(port), f"{__package__}.server:app"]
    store = {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": results.mlflow_artifacts.as_uri(),
        "_MLFLOW_SGI_NAME": "uvicorn",
    }
    log_file = results.log_file("mlflow-ui")
    log_file.parent.mkdir(parents=True, exist_ok=True)
    # uvicorn imports from its working folder, so that must hold nobody's files.
    with log_file.open("ab") as output, tempfile.TemporaryDirectory() as empty:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | SERVER_SETTINGS | store,
            cwd=empty,
            process_group=0,
        )
        try:
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _free_port(wanted: int | None) -> int:
    if wanted is not None and (wanted > 65535 or _listening(wanted)):
        raise InputError(f"--port {wanted} is in use or out of range")
    return wanted or next(port for port in range(5000, 65536) if not _listening(port))
