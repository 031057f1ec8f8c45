"""Starting from a state that another run saved, and saving states for other runs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ...datasets.core.options import digest
from ..algorithms import Algorithm
from ..store.layout import StateFile
from ..store.records import CodeDigests, Reused
from ..training import checkpoints
from ..training.checkpoints import DamagedCheckpoint
from ..training.guards import unsaved_attributes
from ..training.preflight import had_no_effect, is_released
from ..training.setup import Setup
from ..training.state import RunState
from ..training.trajectory import Trajectory
from .reporter import Reporter


@dataclass(frozen=True)
class Sharing:
    """One run's part in what a launch trains only once."""

    trajectory: Trajectory
    starts: list[tuple[str, StateFile]]
    """States on its trajectory, the furthest first, each with the key of the run that saved it."""
    branch_steps: set[int]
    """Other runs want its state after these steps."""
    keep: bool
    """Whether its states outlast the launch. It then also saves the one from which a longer run can continue."""


class SharedStates:
    def __init__(
        self,
        sharing: Sharing | None,
        setup: Setup,
        setup_with: Callable[[Algorithm], Setup],
        reporter: Reporter,
        device: torch.device,
        trained_with: str,
        code: CodeDigests,
    ) -> None:
        """Without `sharing`, the run trains alone. `trained_with` identifies this attempt's code and hardware.

        `setup_with` sets the run up afresh, with other options of its algorithm.
        """
        self._sharing, self._setup, self._setup_with, self._reporter = sharing, setup, setup_with, reporter
        self._device, self._trained_with, self._code = device, trained_with, code
        self._stored_step = 0
        self.reused: Reused | None = None

    def start(self, state: RunState) -> None:
        """Restore the run's own checkpoint, or else another run's state, if there is one."""
        self._attributes = self._unsaved_attributes()
        state.trained_with = self._trained_with
        self._reporter.resume(state, self._device, otherwise=self._take_over)
        self.reused, state.options = state.reused, self._setup.spec.algorithm.model_dump(mode="json")
        if state.trained_with != self._trained_with:
            state.trained_with = None

    def is_awaited(self, step: int) -> bool:
        return bool(self._sharing and step in self._sharing.branch_steps)

    def offer(self, state: RunState, is_last: bool) -> None:
        """Save the state if another run may want it."""
        if not (sharing := self._sharing):
            return
        step, trajectory = state.trainer.step, sharing.trajectory
        # The algorithm may not have declared `reads_max_steps`.
        if trajectory.any_length and state.trainer.read_max_steps:
            state.trained_with = None
        # A run that passes its threshold before a branch ends where those that wait for it will.
        wanted_at_end = (sharing.keep and trajectory.any_length) or step < max(sharing.branch_steps, default=0)
        wanted = step in sharing.branch_steps or (is_last and wanted_at_end)
        if wanted and step > self._stored_step and state.trained_with and self._is_whole():
            file = StateFile(trajectory.name_at(step), step, sharing.keep)
            self._reporter.store_state(state, file, self._key_of(file))
            self._stored_step = step

    def _take_over(self, state: RunState) -> None:
        starts = self._sharing.starts if self._sharing else []
        for run, file in starts:
            try:
                with self._reporter.fetched(run, file) as path:
                    if not self._would_have_reached(path, key := self._key_of(file)):
                        name = type(self._setup.algorithm).__name__
                        self._reporter.warnings.append(
                            f"the options that {name}.late_options names already act by step {file.step}, "
                            "so it trains from step 0"
                        )
                        return
                    seconds = checkpoints.restore(state, key, path, self._device)
            except (DamagedCheckpoint, OSError):
                continue
            state.reused, self._stored_step = Reused(run=run, steps=file.step, seconds=round(seconds, 3)), file.step
            return
        if starts:
            self._reporter.warnings.append(
                f"the state that run {starts[0][0]} saved is gone, damaged or from another device, "
                "so it trains from step 0"
            )

    def _would_have_reached(self, path: str, key: str) -> bool:
        """Whether this run comes to that state. A released algorithm's claim has tests, and any other is tried."""
        ours, late = self._setup.spec.algorithm, self._setup.traits.late_options
        if not late or is_released(ours, self._code):
            return True
        # A state of format 1 does not say whose options trained it.
        if (stored := checkpoints.options_in(key, path)) is None:
            raise DamagedCheckpoint
        options = ours.model_dump(mode="json")
        if not (changes := {name: stored[name] for name in late if stored[name] != options[name]}):
            return True
        theirs, cpu = type(ours).model_validate(dict(ours) | changes), torch.device("cpu")
        return had_no_effect(self._setup_with, [ours, theirs], lambda state: checkpoints.restore(state, key, path, cpu))

    def _key_of(self, file: StateFile) -> str:
        return digest([file.trajectory, file.step, self._trained_with])

    def _is_whole(self) -> bool:
        """False if a user's network has changed something that a checkpoint does not hold."""
        return self._unsaved_attributes() == self._attributes

    def _unsaved_attributes(self) -> list[object]:
        return unsaved_attributes(self._setup.network) if self._setup.is_guarded else []
