"""Where everything lies in a results folder. No other module builds these paths."""

import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from .files import ResultsError


class RunFile(StrEnum):
    RECORD = "record.json"
    HISTORY = "history.json"
    PREDICTIONS = "predictions.npz"
    WEIGHTS = "weights.pt"
    PREPROCESSING = "preprocessing.json"
    MILESTONES = "milestones.npz"
    SAME_CODE = "same_code.json"
    KEPT_SCORES = "kept_scores.json"
    OWN_SCORES = "own_scores.json"
    CONFIDENCES = "confidences.npz"
    IDS = "ids.npz"
    # An unfinished run shares no file name with a finished one, so merging two folders overwrites no result.
    PROGRESS = "progress.json"
    CHECKPOINT = "checkpoint.pt"
    HISTORY_SO_FAR = "history_so_far.json"


STATE_FILES = "state-*.pt"
SET_ASIDE_RUN = r"\d{8}-\d{6}-[0-9a-f]{4}-[0-9a-f]{16}"


class StateFile(NamedTuple):
    """A run's state after a step, from which other runs can start. Deleting it loses no result."""

    trajectory: str
    step: int
    kept: bool
    """If not, it is deleted once the runs of its launch that need it have finished."""

    def __str__(self) -> str:
        return f"state-{self.trajectory}-{self.step}{'' if self.kept else '-temporary'}.pt"

    @classmethod
    def named(cls, name: str) -> Self | None:
        found = re.fullmatch(r"state-([0-9a-f]+)-([1-9][0-9]*)(-temporary)?\.pt", name)
        return cls(found[1], int(found[2]), not found[3]) if found else None


FileName = RunFile | StateFile


class Layout:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self.runs_folder = self.root / "runs"
        self.launches_folder = self.root / "launches"
        self.searches_folder = self.root / "searches"
        self.code_folder = self.root / "code"
        self.set_aside_folder = self.root / "set-aside"
        self.locks_folder = self.root / "locks"
        self.logs_folder = self.root / "logs"
        self.cluster_folder = self.root / "cluster"
        self.mlflow_store = self.root / "mlflow.db"
        self.mlflow_journal = self.root / "mlflow.db-journal"
        self.mlflow_drafts = self.root / ".mlflow-drafts"
        self.mlflow_artifacts = self.root / "mlartifacts"
        self.mlflow_token = self.locks_folder / "mlflow.token"
        self.use_lock = self.lock_file("in-use")
        """Every launch and import shares it, so that `clean` can tell when none is running."""

    def machine_only(self) -> list[Path]:
        """What is of no use on another machine."""
        return [self.mlflow_store, self.mlflow_journal, self.mlflow_artifacts, self.locks_folder, self.logs_folder]

    def run_folder(self, key: str) -> Path:
        if not is_key(key):
            raise ResultsError(f"{key!r} is not a run key")
        return self.runs_folder / key

    def run_file(self, key: str, name: FileName) -> Path:
        return self.run_folder(key) / str(name)

    def state_files(self, key: str) -> list[StateFile]:
        return [file for path in self.run_folder(key).glob(STATE_FILES) if (file := StateFile.named(path.name))]

    def launch_file(self, launch_id: str) -> Path:
        return self.launches_folder / f"{launch_id}.json"

    def journal_file(self, search: str) -> Path:
        return self.searches_folder / f"{search}.json"

    def decided_journal_file(self, search: str, content_digest: str) -> Path:
        """The copy of a finished search's journal. Merging two folders cannot overwrite it with a shorter one."""
        return self.searches_folder / f"{search}.{content_digest}.decided"

    def journal_files(self, search: str) -> list[Path]:
        """Those that exist: the copies, then the journal itself."""
        copies = sorted(self.searches_folder.glob(self.decided_journal_file(search, "*").name))
        return [*copies, *filter(Path.exists, [self.journal_file(search)])]

    def code_digests(self) -> list[str]:
        return sorted({path.stem for path in self.code_folder.glob("*") if is_key(path.stem)})

    def code_file(self, source_digest: str) -> Path:
        return self.code_folder / f"{source_digest}.py"

    def code_file_among_several(self, source_digest: str, name: str) -> Path:
        return self.code_folder / source_digest / name

    @staticmethod
    def link_note(runs_folder: Path, name: str) -> Path:
        """Holds the path of a results folder that has links to runs in this one."""
        return runs_folder / f".linked-from-{name}"

    def link_notes(self) -> list[Path]:
        return sorted(self.runs_folder.glob(self.link_note(self.runs_folder, "*").name))

    def set_aside_runs(self) -> list[Path]:
        """By the names that `Results.set_aside` gives."""
        named = (path for path in self.set_aside_folder.glob("*/") if re.fullmatch(SET_ASIDE_RUN, path.name))
        return [] if self.set_aside_folder.is_symlink() else sorted(named)

    def lock_file(self, name: str) -> Path:
        return self.locks_folder / f"{name}.lock"

    def checked_mark(self, key: str) -> Path:
        """Says in what state a finished run's files were last found whole."""
        return self.locks_folder / f"{key}.checked"

    def log_file(self, name: str) -> Path:
        return self.logs_folder / f"{name}.log"

    def cluster_copy(self, name: str) -> Path:
        """Where `--cluster` downloads a head's results, before whole runs move into this folder."""
        return self.cluster_folder / name


def is_key(name: str) -> bool:
    return name.isascii() and name.isalnum()
