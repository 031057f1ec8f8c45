"""Jobs as Ray Tune trials."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....datasets.core.options import exact_name
from ....datasets.storage.folders import Folders
from ....trainables.backend.devices import find_gpus, larger_share
from ....trainables.store.layout import RunFile
from ....trainables.store.results import Results
from ....trainables.trial.driver_service import DriverService, PackedJob
from ....trainables.trial.job import Job
from ....trainables.tune_trainable import ActorProxy, TrialConfig, pack, trainable
from ...config.placement import Resources
from ...planning.runs import Run
from ...process.interrupts import Signalled, StopRequest
from ..base import Executor, JobQueue
from .capacity import Capacity
from .private_api import on_local_workers
from .session import RaySession
from .supervisor import WHY_ABSENT, Supervisor

log = logging.getLogger("shiftsweep")

RETRIES = 3
"""Lost workers that a run may cost without reaching a new checkpoint."""


class QueueSearcher(Searcher):
    def __init__(
        self, queue: JobQueue, submit: Callable[[Job], TrialConfig], prune: Callable[[str], None], stop: StopRequest
    ) -> None:
        super().__init__()
        self.queue, self.submit, self.prune, self.stop = queue, submit, prune, stop
        self._keys: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher for `Tuner.restore`, which is never used here.
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        if self.stop or (job := self.queue.next_job()) is None:
            return Searcher.FINISHED if self.stop or self.queue.exhausted else None
        self._keys[trial_id] = job.spec.key
        return self.submit(job)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        # The loop stops itself, so that the run is stored as pruned. Tune's own stop would end the process.
        key = self._keys[trial_id]
        if "value" in result and self.queue.should_prune(key, result["step"], result["value"]):
            self.prune(key)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if key := self._keys.pop(trial_id, None):
            self.queue.job_ended(key)


class MemoryClass(NamedTuple):
    """Runs that agree in this asked for the same share of a GPU, and need about the same memory."""

    share: float
    data_entry: str
    model: str
    batch_size: int | str
    environments: int

    @classmethod
    def of(cls, job: Job) -> Self:
        spec, model = job.spec, exact_name(job.spec.model)
        return cls(job.gpu, job.data_entry.name, model, spec.settings.batch_size, len(spec.train_envs))


class TuneExecutor(Executor):
    def __init__(self, session: RaySession, results: Results, folders: Folders, stop: StopRequest, wait: int) -> None:
        self.session, self.local, self.results, self.stop, self.wait = session, session.local, results, stop, wait
        self.capacity = Capacity.read(session.local)
        self._errors: dict[str, str] = {}
        self._checkpoint_times: dict[str, dict[str, int | None]] = {}
        """Those of each job's runs, as they were when it was submitted."""
        self._memory_classes: dict[str, MemoryClass] = {}
        self._shares: dict[MemoryClass, float] = {}
        """The share of a GPU that each class has turned out to need."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.actor: Any = (
            ray.remote(DriverService).options(num_cpus=0, scheduling_strategy=here).remote(results.root, folders.cache)
        )
        self.service = cast(DriverService, ActorProxy(self.actor))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self.actor.release_all.remote(), timeout=30)

    def admit(self, runs: list[Run]) -> None:
        requests = list({run.placement.resources for run in runs})
        self._wait_for_listed_machines(requests)
        for request in requests:
            self.capacity.require(request)
        capacity, wanted = self.capacity, any(request.gpu for request in requests)
        place = "this machine" if self.local else f"the Ray cluster at {ray.get_runtime_context().gcs_address}"
        nodes = "" if self.local else f"{len(capacity.present)} nodes, "
        log.info("Running on %s: %s%g CPUs, %g GPUs.", place, nodes, capacity.total("CPU"), capacity.total("GPU"))
        if wanted and not capacity.has_gpu():
            reason = find_gpus()[1] if self.local else ""
            log.info("There is no GPU%s, so runs use the CPU. %s", " that torch can use" * bool(reason), reason)
        elif wanted and not capacity.total("GPU"):
            log.info("Waiting for the autoscaler to add GPU nodes, for up to %d s (--wait).", self.wait)

    def slots(self, requests: set[tuple[float, float]]) -> int:
        return max(self.capacity.slots(cpu, gpu if self.capacity.has_gpu() else 0) for cpu, gpu in requests)

    def run(self, queue: JobQueue) -> None:
        for key, cause in self._fit(queue).items():
            # A run that got further in spite of its losses is offered again.
            if all(self._checkpoint_time(run) == before for run, before in self._checkpoint_times[key].items()):
                self.service.fail(
                    key, f"It lost its worker {RETRIES + 1} times without progress. The last time:\n{cause}"
                )
        if not self.gave_up:
            self._enlarge_shares()

    def errors(self) -> dict[str, str]:
        with suppress(ray.exceptions.RayError):
            self._errors = self.service.errors()
        return self._errors

    def separated(self) -> dict[str, str]:
        with suppress(ray.exceptions.RayError):
            return self.service.separated()
        return {}

    def _fit(self, queue: JobQueue) -> dict[str, str]:
        """Run one Tune experiment. Returns the runs whose workers kept dying, with the cause."""
        # Tune's work per trial grows with the trials that wait, but an autoscaler must see some demand.
        slots = self.slots(queue.requests)
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(max(slots, 1) if self.local else max(2 * slots, 64))
        supervisor = Supervisor(self.service, self.stop, self.wait)
        function = tune.with_parameters(
            trainable, actor=self.actor, environment=self.session.trial_environment, objective=queue.objective
        )
        if self.local:
            on_local_workers(function)
        tuner = tune.Tuner(
            tune.with_resources(function, _request),
            tune_config=tune.TuneConfig(
                search_alg=QueueSearcher(queue, self._submit, self.service.prune, self.stop),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=f"sweep-{time.time_ns()}",
                storage_path=str(self.session.scratch / "tune"),
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                callbacks=[supervisor],
                stop=supervisor.stopper(),
                verbose=0,
            ),
        )
        try:
            tuner.fit()
            self.service.release_all()
        except Exception as error:
            logging.getLogger("ray").exception("Tune ended with an error")
            self.gave_up = True
            if not self.stop:
                cause = str(error).strip().splitlines()[:1]
                log.error("Ray stopped working: %s. The same command continues. See logs/ray.log.", "".join(cause))
        self.gave_up |= supervisor.gave_up
        return {} if self.stop or self.gave_up else supervisor.lost

    def _submit(self, job: Job) -> TrialConfig:
        """Hand the job to the driver service, from which its trial will take it."""
        key, memory_class = job.spec.key, MemoryClass.of(job)
        self._memory_classes[key] = memory_class
        self._checkpoint_times[key] = {each.spec.key: self._checkpoint_time(each.spec.key) for each in job.members}
        job = replace(job, gpu=self._shares.get(memory_class, job.gpu) if self.capacity.has_gpu() else 0)
        self.service.add_job(PackedJob(pack(job), [each.metadata() for each in job.members], job.stall_seconds))
        return TrialConfig(key=key, cpu=job.cpu, gpu=job.gpu)

    def _enlarge_shares(self) -> None:
        """Runs that were out of memory with a share of a card get a larger one when they are next submitted."""
        for memory_class in {self._memory_classes[key] for key in self.service.take_out_of_memory()}:
            share = self._shares.get(memory_class, memory_class.share)
            self._shares[memory_class] = larger = larger_share(share)
            log.info("%g of a GPU has too little memory for some runs. They go on with %g.", share, larger)

    def _checkpoint_time(self, key: str) -> int | None:
        path = self.results.run_file(key, RunFile.CHECKPOINT)
        return path.stat().st_mtime_ns if path.exists() else None

    def _wait_for_listed_machines(self, requests: list[Resources]) -> None:
        """`ray up` returns before the workers join, and any of them might bring the GPU."""

        def worth_waiting() -> bool:
            return bool(self.capacity.absent) and not all(self.capacity.slots(r.cpu, r.gpu) for r in requests)

        deadline = time.monotonic() + self.wait
        if worth_waiting():
            log.info("Waiting for %d machines to join, for up to %d s (--wait).", self.capacity.absent, self.wait)
            log.info("If none has a GPU, --set resources.gpu=0 starts on those that are here. %s", WHY_ABSENT)
        while worth_waiting() and time.monotonic() < deadline and not self.stop:
            time.sleep(1)
            self.capacity = Capacity.read(self.local)
        if self.stop.number is not None:
            raise Signalled(self.stop.number)
        if worth_waiting():
            log.warning("%d machines have not joined. Going on without them. %s", self.capacity.absent, WHY_ABSENT)


def _request(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])
