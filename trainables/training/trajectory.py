"""A run's trajectory: names for its state after each step, which leave out whatever has not acted by then.

Runs that have one name at a step have the same state there, curves included, so only one of them need train that far.
"""

import re
from dataclasses import dataclass
from typing import Any

from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ..algorithms import Algorithm
from ..code_tracking.edited_code import PACKAGE
from ..code_tracking.user_code import PREFIX, source_of
from ..settings import ActsOn
from ..spec import NOTHING, Spec
from ..store.records import CodeDigests

READS_MAX_STEPS = re.compile(r"""[.'"]\s*max_steps""")


@dataclass(frozen=True)
class Trajectory:
    last_steps: dict[str, int]
    """Each name, in the order of training, with the last step for which it holds."""
    any_length: bool
    """No step depends on `max_steps`, so a longer run can continue this one."""

    def name_at(self, step: int) -> str:
        return next(name for name, last in self.last_steps.items() if step <= last)

    def passes(self, name: str, step: int) -> bool:
        """Whether the run comes to the state of that name and step."""
        return step <= self.last_steps.get(name, 0)


def trajectory_of(spec: Spec, code: CodeDigests, conditions: Any = None) -> Trajectory:
    """`conditions` is anything else, as JSON, in which two runs must agree."""
    max_steps = spec.settings.max_steps
    late = _late_options(spec.algorithm, max_steps)
    any_length = not _depends_on_length(spec, code)
    on_curves = [(own.name, own.definition.key) for own in spec.settings.own_metrics]

    def name_at(step: int) -> str:
        unused = [option for option, steps in late.items() if step <= steps]
        besides = [spec.unseen_envs, on_curves, code, conditions]
        return spec.identity(ActsOn.LENGTH if any_length else NOTHING, unused, besides=besides)

    ends = sorted({max_steps, *(steps for steps in late.values() if 0 < steps < max_steps)})
    return Trajectory({name_at(step): step for step in ends}, any_length)


def _late_options(algorithm: Algorithm, max_steps: int) -> dict[str, int]:
    kind = type(algorithm)
    # A user's subclass may read an option earlier than its parent does.
    if not (is_built_in(kind) or "late_options" in vars(kind)):
        return {}
    late = algorithm.late_options(max_steps)
    if not isinstance(late, dict) or not all(isinstance(steps, int) for steps in late.values()):
        raise InputError(f"{kind.__name__}.late_options must return {{option: number of steps}}")
    if unknown := late.keys() - kind.model_fields.keys():
        raise InputError(f"{kind.__name__}.late_options names {min(unknown)!r}, which is not one of its options")
    return late


def _depends_on_length(spec: Spec, code: CodeDigests) -> bool:
    algorithm, settings = spec.algorithm, spec.settings
    if settings.lr_schedule.use not in ("constant", "step") or algorithm.first_stage_steps(settings.max_steps):
        return True
    own_classes = [kind for kind in type(algorithm).__mro__ if not (is_built_in(kind) or issubclass(Algorithm, kind))]
    imports_from_path = any(not name.startswith(f"{PACKAGE}.") for name in code)
    return any(imports_from_path or _may_read_length(kind) for kind in own_classes)


def _may_read_length(kind: type) -> bool:
    if not kind.__module__.startswith(PREFIX) or {"for_run", "first_stage_steps"} & vars(kind).keys():
        return True
    return any(map(READS_MAX_STEPS.search, source_of(kind.__module__).files.values()))
