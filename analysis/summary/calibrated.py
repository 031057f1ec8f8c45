"""A run's logits after a calibrator, which is fitted on that run's id_valid alone."""

import numpy as np

from ...trainables.metrics.calibrators import CALIBRATORS, TEMPERATURE, Calibrator, out_of_fold
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .logits import Logits, read_logits, read_ties
from .runs import ScoredRun


class Calibrations:
    """Fits each calibrator once."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._fitted: dict[tuple[str, int | None, str], Calibrator] = {}
        self._out_of_fold: dict[tuple[str, int | None, str], list[np.ndarray]] = {}

    def fitted(self, run: ScoredRun, name: str) -> Calibrator:
        if "id_valid" not in run.scores:
            raise ResultsError(f"{name} calibration is fitted on id_valid, which run {run.key} lacks")
        if (key := (run.key, run.step, name)) not in self._fitted:
            self._fitted[key] = CALIBRATORS[name](list(read_logits(self.results, run)["id_valid"].values()))
        return self._fitted[key]

    def logits(self, run: ScoredRun, name: str | None) -> Logits:
        """Those of id_valid are out of fold, since a flexible fit is all but perfect on the examples that it saw."""
        saved = read_logits(self.results, run)
        if not name:
            return saved
        calibrator = self.fitted(run, name)
        calibrated = {
            split: {env: (calibrator(logits), labels) for env, (logits, labels) in envs.items()}
            for split, envs in saved.items()
        }
        if name != TEMPERATURE:
            if (key := (run.key, run.step, name)) not in self._out_of_fold:
                valid, ties = list(saved["id_valid"].values()), read_ties(self.results, run, "id_valid")
                self._out_of_fold[key] = out_of_fold(name, valid, ties)
            held_out = zip(saved["id_valid"].items(), self._out_of_fold[key], strict=True)
            calibrated["id_valid"] = {env: (logits, labels) for (env, (_, labels)), logits in held_out}
        return calibrated
