"""The driver's side of a Tune experiment: lost workers, interruption, and nodes that never come."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from ....trainables.trial.driver_service import DriverService
from ....trainables.tune_trainable import ReplaceWorker
from ...process.interrupts import StopRequest
from .private_api import kill_worker_of

log = logging.getLogger("shiftsweep")
SAY_WAITING_AFTER_SECONDS = 45
WHY_ABSENT = (
    "A machine cannot join if its Ray or its Python 3.x differs from the head's, or if its set-up fails. "
    "`ray monitor CLUSTER.yaml` shows which."
)


class Supervisor(tune.Callback):
    def __init__(self, service: DriverService, stop: StopRequest, wait: int) -> None:
        self.service, self.stop, self.wait = service, stop, wait
        self.lost: dict[str, str] = {}
        self.gave_up = self.ended = False
        self._checked_at = self._last_busy_at = time.monotonic()
        self._said_waiting = False

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its callbacks for `Tuner.restore`, which is never used here.
        return tune.Callback, ()

    def stopper(self) -> tune.Stopper:
        return _Stopper(self)

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        key = trial.config["key"]
        self.service.release_job(key)
        if not self.stop and ReplaceWorker.__name__ not in _last_error(trial) and not self._has_failed(key):
            log.warning("The worker of run %s was lost. It continues from its checkpoint.", key)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        key, cause = trial.config["key"], _last_error(trial)
        self.service.release_job(key)
        if "memory" in cause.lower() or "OOM" in cause:
            cause += "\nIf it was killed for memory: lower batch_size, or raise resources.cpu to run fewer at once."
        self.lost[key] = cause

    def _has_failed(self, key: str) -> bool:
        return key in self.service.errors() or key in self.service.separated()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._last_busy_at = time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        now = time.monotonic()
        if now - self._checked_at < 0.25:
            return
        self._checked_at = now
        if stalled := self.service.fail_stalled():
            for trial in trials:
                if trial.trial_id in stalled:
                    kill_worker_of(trial)
        if self.stop:
            self.service.stop()
            self.ended = self.stop.overdue or not self.service.active()
        elif any(trial.status == Trial.RUNNING for trial in trials):
            self._last_busy_at, self._said_waiting = now, False
        elif now - self._last_busy_at > self.wait:
            log.error(
                "No node could take a run for %d s (--wait). The same command continues. %s", self.wait, WHY_ABSENT
            )
            self.gave_up = self.ended = True
        elif now - self._last_busy_at > SAY_WAITING_AFTER_SECONDS and not self._said_waiting:
            log.info("Waiting for a node with room for a run, for up to %d s (--wait).", self.wait)
            self._said_waiting = True


def _last_error(trial: Trial) -> str:
    """Read from the driver's own file. `Trial.get_error` reads a copy that Tune makes only at its snapshots."""
    with suppress(OSError):
        if trial.error_file:
            return Path(trial.error_file).read_text().rpartition("Failure # ")[2].partition("\n")[2].strip()
    return "Ray gave no cause. See logs/ray.log."


class _Stopper(tune.Stopper):
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.stopper.NoopStopper, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.supervisor.ended
