"""`shiftsweep ui`: MLflow's UI on this results folder, on loopback."""

import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ...analysis.summary.launches import choose_launch
from ...datasets.core.errors import InputError
from ...trainables.store.results import Results
from ..process.collector import collecting_rarely
from .addresses import MLFLOW_SETTINGS, create_own_store, error_text, tracking_uri, uses_own_store, without_password

if TYPE_CHECKING:
    from .mirror import Mirror

log = logging.getLogger("shiftsweep")
HOST, APP = "127.0.0.1", "mlflow.server.fastapi_app:app"
PATIENCE_SECONDS, FOLLOW_SECONDS, TURN_SECONDS = 3, 10, 0.2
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
    # MLflow reads these as it is imported.
    os.environ.update(MLFLOW_SETTINGS | {"MLFLOW_LOGGING_LEVEL": "WARNING"})
    log.info("Bringing MLflow up to date with %s", results.root)
    if uri.startswith(("http:", "https:", "databricks")):
        return _fill_in_server(results, uri, name, open_browser)
    with _opening_store(results):
        if uses_own_store():
            create_own_store(results)
        else:
            # Two processes must not set up one database at once.
            _open_mirror(results, uri, name)
    with _server(results, uri, port) as server:
        shown = is_adding = False

        def show() -> None:
            nonlocal shown
            _show(f"http://{HOST}:{port}/{_first_page(mirror, name) or '#/experiments'}", open_browser)
            log.info("That address shows %r. Ctrl-C stops the UI.", name)
            shown = True

        def show_early() -> None:
            """The table is written first, and need not wait for many runs or for other sweeps."""
            if not shown and time.monotonic() > patience and _first_page(mirror, name) and _listening(port):
                show()

        mirror = _open_mirror(results, uri, name, show_early)
        patience = time.monotonic() + PATIENCE_SECONDS
        whole = _sync(mirror)
        while server.poll() is None and not _listening(port):
            time.sleep(0.1)
        if server.poll() is None:
            if not shown:
                show()
            if is_adding := bool(mirror.left_out):
                log.info("The tables are whole. Meanwhile %s of their runs are being added.", f"{mirror.left_out:,}")
            for each in mirror.experiments:
                _add_report(mirror, each)
        # A launch may be without a mirror, or be killed together with it.
        while not _has_ended(server, _pause(mirror, whole)):
            mirror = mirror if whole else _open_mirror(results, uri, name)
            whole = _sync(mirror, quiet=not whole)
            if is_adding and whole and not mirror.left_out:
                log.info("Those runs are in MLflow now.")
                is_adding = False
    log.error("The MLflow server ended. See %s", results.log_file("mlflow-ui"))
    return 1


def _fill_in_server(results: Results, uri: str, name: str, open_browser: bool) -> int:
    mirror: Mirror = _open_mirror(results, uri, name, lambda: _log_progress(mirror))
    whole = _sync(mirror)
    if page := _first_page(mirror, name):
        log.info("The runs of %r are on the server that MLFLOW_TRACKING_URI names.", name)
        whole &= _add_report(mirror, name)
        if uri.startswith("http"):
            _show(f"{without_password(uri).rstrip('/')}/{page}", open_browser)
    return 0 if whole else 1


@contextmanager
def _opening_store(results: Results) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        upgrade = shlex.join(["mlflow", "db", "upgrade", tracking_uri(results)])
        cure = f" If {results.mlflow_store} is damaged, delete it. If it is an older MLflow's, run `{upgrade}`."
        raise InputError(f"MLflow's store cannot be opened: {error_text(error)}.{cure * uses_own_store()}") from None


def _open_mirror(results: Results, uri: str, name: str, on_progress: Callable[[], None] = lambda: None) -> "Mirror":
    from .mirror import Mirror

    with _opening_store(results):
        return Mirror(results, uri, name, on_progress)


def _log_progress(mirror: "Mirror") -> None:
    if line := mirror.progress_line():
        log.info("%s", line)


def _first_page(mirror: "Mirror", name: str) -> str | None:
    """None until the sweep's table is in MLflow."""
    experiment = mirror.experiments.get(name)
    return experiment.first_page() if experiment and experiment.table_run_id else None


def _pause(mirror: "Mirror", whole: bool) -> float:
    """While runs are missing, only long enough for a launch's mirror to get the lock."""
    return TURN_SECONDS if whole and mirror.left_out else max(FOLLOW_SECONDS, mirror.rest_seconds)


def _has_ended(server: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)
    return server.returncode is not None


@collecting_rarely()
def _sync(mirror: "Mirror", quiet: bool = False) -> bool:
    try:
        mirror.sync(short=True)
    except Exception as error:
        if quiet:
            return False
        log.warning("MLflow is not up to date: %s", error_text(error))
        if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            log.warning("A server with a password needs MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.")
        return False
    return True


def _add_report(mirror: "Mirror", name: str) -> bool:
    try:
        mirror.add_report(name)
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
    """The worker that `mlflow server` would start. That command takes twice as long, as it imports the server too."""
    command = [sys.executable, "-P", "-m", "uvicorn", "--host", HOST, "--port", str(port), APP]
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
