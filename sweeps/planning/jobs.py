"""From a planned run to a job, which has all that a trial needs."""

from contextlib import suppress
from functools import cached_property
from itertools import islice

from ...datasets.core.options import digest
from ...trainables.backend.devices import GpuOptions
from ...trainables.code_tracking.checkout import provenance
from ...trainables.store.files import ResultsError, is_whole_archive
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from ...trainables.trial.job import Job
from .data_sources import DataSources
from .features import FeatureCache
from .pretrained import first_weights
from .runs import Run


class JobFactory:
    def __init__(self, data: DataSources, results: Results) -> None:
        self.data, self.results = data, results
        self.provenance, self._features = provenance(), FeatureCache(data)

    def job(self, run: Run) -> Job:
        spec, placement, training_key = run.spec, run.placement, self._training_key(run)
        trained = self._trained.get(training_key, []) if training_key else []
        rescored = tuple(islice(filter(self._can_be_rescored, trained), 1))
        features = self._features.entries(run)
        return Job(
            spec=spec,
            data_entry=self.data.entry(spec.dataset),
            weights_entry=first_weights(spec, self.data),
            cpu=placement.resources.cpu,
            gpu=placement.resources.gpu,
            checkpoint_seconds=placement.checkpoint_seconds,
            stall_seconds=placement.stall_seconds,
            gpu_options=GpuOptions(placement.resident_data, placement.cuda_graphs, placement.compile),
            provenance=self.provenance.model_copy(update={"code": run.code, "keep_weights": run.keep_weights}),
            feature_entries=features,
            training_key=training_key,
            parents=spec.parents or rescored,
        )

    def _training_key(self, run: Run) -> str | None:
        if run.searching:
            return None
        key = run.spec.training_key(self.data.training_identity(run.spec))
        return digest([key, run.code]) if key and run.code else key

    @cached_property
    def _trained(self) -> dict[str, list[str]]:
        """The finished runs of each training key."""
        trained: dict[str, list[str]] = {}
        for key in self.results.started_keys():
            # A run of another sweep that cannot be read must not stop this one.
            with suppress(ResultsError, OSError):
                if (record := self.results.record(key)) and record.training_key:
                    trained.setdefault(record.training_key, []).append(key)
                elif record is None and (damaged := self.results.damaged_file(key)):
                    self.results.skip(damaged, f"{damaged} is damaged. The next launch of its sweep repairs it.")
        return trained

    def _can_be_rescored(self, key: str) -> bool:
        results = self.results
        kept = results.has(key, RunFile.PREDICTIONS) and results.has(key, RunFile.HISTORY)
        return kept and is_whole_archive(results.run_file(key, RunFile.WEIGHTS)) and not results.damaged_file(key)
