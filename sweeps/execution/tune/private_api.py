"""Every use of Ray's private names. pyproject.toml bounds Ray's version, and the end-to-end tests guard these."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, services, utils
from ray._raylet import Config  # type: ignore[attr-defined]
from ray.tune.trainable.function_trainable import FunctionTrainable

from ...process.interrupts import shield_only_this_process, shielding_children


@contextmanager
def leaving_signals_alone() -> Iterator[None]:
    """Ray would take over SIGTERM, and Tune SIGINT and SIGUSR1. Neither would wait for checkpoints."""
    with patch.object(utils, "set_sigterm_handler"), patch("ray.tune.tune._setup_signal_catching", threading.Event):
        yield


class _Daemon(subprocess.Popen[bytes]):
    """It outlives any signal that stops the launch, so that checkpoints can be saved. Linux ends it with the launch."""

    def __init__(self, command: list[str], **options: Any) -> None:
        with shielding_children():
            super().__init__(command, process_group=0, **options)

    def terminate(self) -> None:
        self.kill()


class _LocalWorker(FunctionTrainable):
    def setup(self, config: dict[str, Any]) -> None:
        # Only the main thread can set a handler, and a trial's function runs in another.
        shield_only_this_process()
        super().setup(config)


def on_local_workers(function: Any) -> None:
    """Prepare a trainable for the workers of `init_local`."""
    function.__mixins__ = (_LocalWorker,)


def init_local(scratch: Path, max_cpus: int, gpus: int) -> None:
    config = {
        # Ray's own 15 would leave a trial little of its core on a busy machine.
        "worker_niceness": os.nice(0),
        # Tune's trials have a runtime environment of their own, so they cannot use workers that were started ahead.
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        # Only a dashboard would read these.
        "enable_metrics_collection": False,
        "task_events_report_interval_ms": 0,
    }
    # Ray read its environment on import, and before 2.61 would miss that a token has been asked for since.
    Config.initialize("")
    with ExitStack() as patches:
        if sys.platform == "linux":
            patches.enter_context(patch.object(services, "ConsolePopen", _Daemon))
        # One machine needs no autoscaler and no dashboard's server, and only the agent of Ray's minimal install.
        patches.enter_context(patch.object(node.Node, "start_monitor"))
        patches.enter_context(patch.object(node.Node, "start_api_server"))
        patches.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        cpus = min(max_cpus, int(utils.get_num_cpus()))
        ray.init(
            "local",
            include_dashboard=False,
            _temp_dir=str(scratch),
            _system_config=config,
            num_cpus=cpus,
            num_gpus=gpus,
        )


def kill_worker_of(trial: Any) -> None:
    if worker := trial.temporary_state.ray_actor:
        ray.kill(worker)


def autoscaler_node_types() -> list[dict[str, float]]:
    """The resources of each kind of node that the cluster's autoscaler may add."""
    config = ray._private.state.state.get_cluster_config()
    return [dict(group.resources) for group in config.node_group_configs if group.max_count != 0] if config else []
