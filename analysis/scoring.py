"""A run's scores as the user asked for them: from its record, or afresh from its logits."""

from dataclasses import dataclass, field

import numpy as np

from ..trainables.metrics import Scores, score, top_label
from ..trainables.records import MILESTONES, PREDICTIONS, Results, ResultsError
from .calibration import Estimator
from .columns import Run
from .temperature import fit_temperature

Logits = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""Split, then environment, then logits and labels."""


@dataclass
class Scorer:
    results: Results
    estimator: Estimator = field(default_factory=Estimator)
    floors: bool = False
    without_logits: set[str] = field(default_factory=set)
    """Runs whose logits were needed but not kept. What depends on those is left out, never substituted."""
    _temperatures: dict[tuple[str, int | None], float] = field(default_factory=dict)
    _scores: dict[tuple[str, int | None, bool], Scores] = field(default_factory=dict)

    def has_logits(self, run: Run) -> bool:
        return (self.results.run_folder(run.key) / (MILESTONES if run.is_milestone else PREDICTIONS)).exists()

    def logits(self, run: Run, temperature: bool = False) -> Logits:
        arrays = self.results.predictions(run.key, MILESTONES if run.is_milestone else PREDICTIONS)
        prefix, divisor = (
            f"{run.step}/" if run.is_milestone else "",
            self.temperature(run) if temperature else 1.0,
        )
        return {
            split: {
                name: (
                    arrays[f"{prefix}{split}/{name}/logits"].astype(np.float64) / divisor,
                    arrays[f"{prefix}{split}/{name}/labels"],
                )
                for name in environments
            }
            for split, environments in run.scores.items()
        }

    def temperature(self, run: Run) -> float:
        if "id_valid" not in run.scores:
            raise ResultsError("a temperature is fitted on id_valid, but these runs have valid_fraction 0")
        if (run.key, run.step) not in self._temperatures:
            self._temperatures[run.key, run.step] = fit_temperature(list(self.logits(run)["id_valid"].values()))
        return self._temperatures[run.key, run.step]

    def scores(self, run: Run, temperature: bool = False) -> Scores:
        recorded = not temperature and self.estimator == Estimator()
        if recorded and not self.floors:
            return run.scores
        if (name := (run.key, run.step, temperature)) not in self._scores:
            if self.has_logits(run):
                self._scores[name] = self._afresh(run, temperature, recorded)
            else:
                self.without_logits.add(run.key)
                lost = () if recorded else ("ece", "nll", "brier", "overconfidence") if temperature else ("ece",)
                self._scores[name] = {
                    split: {env: {m: v for m, v in each.items() if m not in lost} for env, each in environments.items()}
                    for split, environments in run.scores.items()
                }
        return self._scores[name]

    def _afresh(self, run: Run, temperature: bool, recorded: bool) -> Scores:
        scores: Scores = {}
        for split, environments in self.logits(run, temperature).items():
            for name, (logits, labels) in environments.items():
                confidence, correct = top_label(logits, labels)
                each = score(logits, labels) if temperature else dict(run.scores[split][name])
                if not recorded:
                    each["ece"] = self.estimator(confidence, correct, run.seed)
                if self.floors:
                    each["floor"] = self.estimator.floor(confidence, run.seed)
                scores.setdefault(split, {})[name] = each
        return scores
