"""A launch's runs, grouped into columns that differ only in the seed."""

import logging
import unicodedata
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from ..trainables.metrics import Scores
from ..trainables.records import Json, Results, ResultsError

log = logging.getLogger("shiftsweep")

SHORT = "short of the threshold"


def titled(label: str, values: dict[str, str]) -> str:
    return f"{label} ({', '.join(f'{name}={value}' for name, value in values.items())})" if values else label


def not_found(what: str, name: str, names: list[str]) -> ResultsError:
    nearest = "".join(f"; did you mean {each!r}?" for each in get_close_matches(name, names, 1))
    return ResultsError(f"there is no {what} {name!r}{nearest or '.'} There are: {', '.join(names) or 'none'}")


def choose_launch(results: Results, name: str | None, quiet: bool = False) -> Json:
    """The latest launch of that sweep, or of any."""
    launches = results.launches()
    if not launches:
        raise ResultsError(f"no sweep has been launched in {results.root}. Name the folder with --results.")
    if name is None:
        if not quiet:
            log.info("Showing %r, the sweep launched last.", launches[-1]["name"])
        return launches[-1]
    if named := [launch for launch in launches if launch["name"] == unicodedata.normalize("NFC", name)]:
        return named[-1]
    raise not_found("sweep", name, sorted({launch["name"] for launch in launches}))


@dataclass(frozen=True)
class Run:
    key: str
    seed: int
    state: str
    """`ok`, SHORT, `diverged`, `failed`, `running`, `interrupted` or `missing`."""
    record: Json | None = None
    step: int | None = None
    penalty_weight: float | None = None
    scores: Scores = field(default_factory=dict)
    is_milestone: bool = False

    def at(self, name: str | None) -> "Run":
        """The run as it stood at a milestone: a threshold on the way, or its last step."""
        if name is None or self.record is None or self.state == "diverged":
            return self
        for each in self.record.get("milestones", []):
            if each["name"] == name:
                return replace(
                    self,
                    state="ok",
                    is_milestone=True,
                    **{f: each[f] for f in ("step", "penalty_weight", "scores")},
                )
        if name not in milestone_names(self.record):
            raise not_found("recorded step", name, milestone_names(self.record))
        return self


def milestone_names(record: Json) -> list[str]:
    stop = record["spec"]["settings"].get("stop")
    if not stop:
        return ["last"]
    return [str(level) for level in [*stop.get("record_at", []), stop.get("above", stop.get("below"))]]


@dataclass(frozen=True)
class Column:
    dataset: str
    variant: dict[str, str]
    held_out: str | None
    algorithm: str
    setting: dict[str, str]
    runs: list[Run]
    temperature: bool = False
    among: int = 1
    """How many settings this one was selected from."""
    provisional: bool = False
    """Selected while some of those were unfinished."""
    searched: bool = False
    """The setting won an adaptive search."""
    is_average: bool = False

    @property
    def data(self) -> tuple[str, str | None, bool]:
        """Columns with the same value were trained and tested on the same data."""
        return titled(self.dataset, self.variant), self.held_out, self.is_average

    @property
    def data_title(self) -> str:
        return self.data[0] + (f" → {self.held_out}" if self.held_out else "")

    @property
    def method(self) -> str:
        return self.algorithm + (" + temperature" if self.temperature else "")

    @property
    def title(self) -> str:
        """A selected setting is named in the caption instead."""
        return titled(self.method, {} if self.among > 1 or self.searched else self.setting)

    @property
    def usable(self) -> list[Run]:
        return [run for run in self.runs if run.state == "ok"]

    @property
    def records(self) -> list[Json]:
        return [run.record for run in self.runs if run.record]


def read_columns(results: Results, launch: Json) -> list[Column]:
    columns: dict[str, Column] = {}
    searches = {(entry["dataset"], entry["algorithm"]) for entry in launch["runs"] if entry["searching"]}
    for entry in launch["runs"]:
        if not entry["searching"]:
            labels = {name: entry[name] for name in ("dataset", "variant", "held_out", "algorithm", "setting")}
            searched = (entry["dataset"], entry["algorithm"]) in searches
            column = columns.setdefault(repr(labels), Column(**labels, runs=[], searched=searched))
            column.runs.append(read_run(results, entry))
    order = {data: number for number, data in enumerate(dict.fromkeys(column.data for column in columns.values()))}
    return sorted(columns.values(), key=lambda column: order[column.data])


def read_run(results: Results, entry: Json) -> Run:
    state = results.state(entry["key"])
    if not state.finished:
        return Run(entry["key"], entry["seed"], "missing" if state.state == "pending" else state.state)
    record = state.content
    short = state.state == "step_limit" and "stop" in record["spec"]["settings"]
    name = "diverged" if state.state == "diverged" else SHORT if short else "ok"
    return Run(entry["key"], entry["seed"], name, record, record["step"], record["penalty_weight"], record["scores"])
