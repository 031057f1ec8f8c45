"""Which launch of which sweep to show."""

import logging
import time
import unicodedata
from collections.abc import Sequence

from ...datasets.core.errors import nearest
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch, StoredPublished
from ...trainables.store.results import Results

log = logging.getLogger("shiftsweep")
SHORT_ID = 8
MAX_LISTED = 10


def not_found(what: str, name: str, names: list[str]) -> ResultsError:
    meant = nearest(name, names, abbreviated=True)
    hint = f"; did you mean {meant!r}?" if meant else "."
    return ResultsError(f"there is no {what} {name!r}{hint} There are: {', '.join(names) or 'none'}")


class JoinedLaunch(Launch):
    """It is never stored. Protocols, searches and selection rules belong to its sweeps."""

    sweeps: list[Launch]

    @classmethod
    def of(cls, sweeps: Sequence[Launch]) -> "JoinedLaunch":
        return cls(
            name=" + ".join(sweep.name for sweep in sweeps),
            select=None,
            baseline=sweeps[0].baseline,
            published=_published(sweeps),
            search=None,
            # Values are stored under a hash of the code, so another function of the same name gives none.
            own_metrics={name: metric for sweep in reversed(sweeps) for name, metric in sweep.own_metrics.items()},
            overrides=[],
            runs=[run for sweep in sweeps for run in sweep.runs],
            launched=max(sweep.launched for sweep in sweeps),
            sweeps=list(sweeps),
        )

    @property
    def is_imported(self) -> bool:
        return all(sweep.is_imported for sweep in self.sweeps)


def sweeps_of(launch: Launch) -> list[Launch]:
    return launch.sweeps if isinstance(launch, JoinedLaunch) else [launch]


def _published(sweeps: Sequence[Launch]) -> StoredPublished | None:
    """A caption names one source, which is that of the first sweep that has one."""
    if not (sources := [sweep.published for sweep in sweeps if sweep.published]):
        return None
    values: dict[str, dict[str, dict[str, list[float]]]] = {}
    for sweep in sweeps:
        if (each := sweep.published) and (each.source, each.ece) == (sources[0].source, sources[0].ece):
            for dataset, algorithm in {(run.dataset, run.algorithm) for run in sweep.runs}:
                if found := each.values.get(dataset, {}).get(algorithm):
                    values.setdefault(dataset, {})[algorithm] = found
    return sources[0].model_copy(update={"values": values})


def _launches_of(results: Results, name: str | None) -> list[Launch]:
    launches = results.launches()
    if not launches:
        raise ResultsError(f"no sweep has been launched in {results.root}. Name the folder with --results.")
    named = [stored for stored in launches if name is None or stored.name == unicodedata.normalize("NFC", name)]
    if not named:
        raise not_found("sweep", str(name), sorted({stored.name for stored in launches}))
    return named


def launch_list(results: Results, name: str | None) -> str:
    """A line for each launch of that sweep, or of any."""
    return _listed(_launches_of(results, name))


def choose_launch(results: Results, name: str | None, launch: str | None = None, quiet: bool = False) -> Launch:
    """The latest launch of that sweep, or of any. `launch` names another by the start of its id."""
    named = _launches_of(results, name)
    if launch is not None:
        found = {stored.id: stored for stored in named if stored.id.startswith(launch)}
        if len(found) != 1:
            raise ResultsError(f"--launch takes one of these ids:\n{_listed(named)}")
        return found.popitem()[1]
    chosen = named[-1]
    if not quiet:
        if name is None:
            log.info("Showing %r, the sweep launched last.", chosen.name)
        mention_earlier_launches(results, chosen)
    return chosen


def choose_launches(results: Results, names: str | Sequence[str] | None, launch: str | None = None) -> Launch:
    """As `choose_launch`, or for several names the latest launch of each, joined."""
    named = [names] if isinstance(names, str) else list(names or ())
    named = list(dict.fromkeys(unicodedata.normalize("NFC", name) for name in named))
    if len(named) < 2:
        return choose_launch(results, named[0] if named else None, launch)
    if launch is not None:
        raise ResultsError("--launch is for one sweep. A table of several shows the latest launch of each.")
    return JoinedLaunch.of([choose_launch(results, name, quiet=True) for name in named])


def mention_earlier_launches(results: Results, launch: Launch) -> None:
    """Log the sweep's other launches that have runs which this one lacks."""
    others = [other for other in results.launches(launch.name) if other.keys - launch.keys]
    if others:
        log.info("Other launches of this sweep, for `shiftsweep table --launch ID`:\n%s", _listed(others[-MAX_LISTED:]))


def overrides_of(launch: Launch) -> list[str]:
    """Each `--set`. An older launch file has only those that changed a run setting."""
    if launch.overrides is not None:
        return launch.overrides
    return [f"{key}={value}" for key, value in launch.forced.items()]


def _listed(launches: list[Launch]) -> str:
    return "\n".join(
        f"  {launch.id[:SHORT_ID]}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(launch.launched))}  "
        f"{launch.name}, {len(launch.runs)} runs" + "".join(f" --set {text}" for text in overrides_of(launch))
        for launch in launches
    )
