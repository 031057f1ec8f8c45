"""Which runs of a launch have their first steps in common."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...trainables.store.records import libraries
from ...trainables.training.trajectory import Trajectory, trajectory_of
from ..config.registry import user_errors
from .runs import Run


class Point(NamedTuple):
    """A state on a trajectory."""

    step: int
    name: str


def trajectories_of(runs: Iterable[Run], versions: Mapping[str, str]) -> dict[str, Trajectory]:
    """By key. `versions` are those of the libraries."""
    trajectories = {}
    for run in runs:
        resources = run.placement.resources
        with user_errors(run.algorithm):
            trajectories[run.key] = trajectory_of(
                run.spec, run.code, [libraries(versions), resources.cpu, resources.gpu]
            )
    return trajectories


def branch_points(trajectories: Mapping[str, Trajectory]) -> dict[str, Point]:
    """Where each run leaves the runs before it. One that has no step in common with them is left out."""
    reached: dict[str, int] = {}
    points = {}
    for key, trajectory in trajectories.items():
        for name, last in trajectory.last_steps.items():
            if name in reached:
                points[key] = Point(min(last, reached[name]), name)
            reached[name] = max(last, reached.get(name, 0))
    return points
