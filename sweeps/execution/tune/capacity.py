"""What the cluster has, what it can still get, and whether a request fits either."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml

from ....datasets.core.errors import InputError
from ...config.placement import Resources
from .private_api import autoscaler_node_types
from .session import BOOTSTRAP_FILE

Node = dict[str, float]


@dataclass(frozen=True)
class Capacity:
    present: list[Node]
    obtainable: list[Node]
    """Kinds of node that an autoscaler can add."""
    absent: int = 0
    """Listed machines that have not joined. Their resources are not known yet."""

    @classmethod
    def read(cls, local: bool) -> "Capacity":
        present = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if local:
            return cls(present, [])
        if (path := Path.home() / BOOTSTRAP_FILE).exists():
            return cls.from_config(present, yaml.safe_load(path.read_bytes()) or {})
        return cls(present, autoscaler_node_types())

    @classmethod
    def from_config(cls, present: list[Node], config: dict[str, Any]) -> "Capacity":
        provider = config.get("provider", {})
        if provider.get("type") == "local":
            return cls(present, [], max(0, 1 + len(provider.get("worker_ips", [])) - len(present)))
        kinds = config.get("available_node_types", {}).values()
        return cls(present, [kind.get("resources", {}) for kind in kinds if kind.get("max_workers", 1)])

    def has_gpu(self) -> bool:
        return any(node.get("GPU") for node in self.present + self.obtainable)

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0) for node in self.present)

    def slots(self, cpu: float, gpu: float) -> int:
        """How many such trials fit at once, now."""
        return sum(_slots(node, cpu, gpu) for node in self.present)

    def require(self, request: Resources) -> None:
        gpu = request.gpu if self.has_gpu() else 0
        if not any(_slots(node, request.cpu, gpu) for node in self.present + self.obtainable):
            nodes = sorted(
                {f"cpu {n.get('CPU', 0):g}, gpu {n.get('GPU', 0):g}" for n in self.present + self.obtainable}
            )
            raise InputError(
                f"resources: no node can give one run cpu {request.cpu:g}, gpu {gpu:g}. "
                f"The nodes have: {'; '.join(nodes)}"
            )


def _slots(node: Node, cpu: float, gpu: float) -> int:
    by_cpu = int(node.get("CPU", 0) / cpu + 1e-6)
    return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpu + 1e-6)) if gpu else by_cpu
