"""Which MLflow store and experiment a sweep goes to. MLflow is imported late, as that takes seconds."""

import os
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from ...datasets.storage.folders import Folders
from ...trainables.store.results import Results

MLFLOW_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def uses_own_store() -> bool:
    """Whether the mirror goes to the database in the results folder."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri(results: Results) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(results.mlflow_store)


def create_own_store(results: Results) -> None:
    """If there is none, copy an empty one from the cache, as MLflow takes seconds to set one up. It appears whole."""
    name = results.mlflow_store.name

    def set_up(entry: Path) -> None:
        from mlflow import MlflowClient

        # A new address each time, because MLflow keeps its connections by address.
        with tempfile.TemporaryDirectory(dir=entry) as scratch:
            MlflowClient(sqlite_uri(Path(scratch, name)))
            Path(scratch, name).rename(entry / name)

    with results.lock("mlflow-set-up"):
        if results.mlflow_store.exists():
            return
        empty = Folders.choose().entry(f"mlflow-{version('mlflow')}", set_up) / name
        results.mlflow_drafts.mkdir(exist_ok=True)
        try:
            draft = shutil.copyfile(empty, results.mlflow_drafts / name)
            # SQLite would play a deleted store's journal back into this one.
            results.mlflow_journal.unlink(missing_ok=True)
            draft.rename(results.mlflow_store)
        finally:
            shutil.rmtree(results.mlflow_drafts)


def experiment_name(sweep_name: str, uri: str) -> str:
    """Databricks takes only a path in its workspace, so there a plain name goes in the user's own folder."""
    if not uri.startswith("databricks") or sweep_name.startswith("/"):
        return sweep_name
    from databricks.sdk import WorkspaceClient

    user = WorkspaceClient(profile=uri.partition("://")[2] or None).current_user.me().user_name
    return f"/Users/{user}/{sweep_name}"


def without_password(text: str) -> str:
    """An address may have the form `https://user:password@host`."""
    return re.sub(r"://[^/\s]*@", "://", text)


def error_text(error: Exception) -> str:
    return repr(without_password(str(error))[:200])
