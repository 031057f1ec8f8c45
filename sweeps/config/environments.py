"""Which environments a run trains, validates and tests on."""

from collections.abc import Sequence
from typing import Any

from ...datasets.base import Dataset
from ...datasets.core.names import plain_name
from ...datasets.loading.splits import Roles
from .validation import unknown
from .yaml_input import config_error, key_of

EACH = "each"


def assignments(dataset: Dataset, names: list[str], run: dict[str, Any], where: object) -> list[Roles]:
    """One, or one for each environment with `test_envs: each`."""
    official, is_each = dataset.official_splits(), run.get("test_envs") == EACH
    _require_labels(dataset, run)
    train = _listed(run, "train_envs", names, dataset.groups())
    # A model may be trained only to be used on data without labels.
    may_test_nothing = bool(dataset.unlabelled_environments())
    tests_nothing = may_test_nothing and run.get("test_envs") == []
    test = None if is_each else [] if tests_nothing else _listed(run, "test_envs", names, dataset.groups())
    valid = [] if run.get("valid_envs") == [] else _listed(run, "valid_envs", names, dataset.groups())
    trainable = official.get("train", []) if official else names
    never_tested = valid
    if valid is None:
        # Official validation rows of an environment that never trains are out of distribution.
        valid = _without(official.get("valid", []), trainable, _without(test or [], official.get("test", [])))
        never_tested = _without(valid, official.get("test", []))
    if is_each:
        pool = train or _without(names, never_tested or [])
        found = [Roles(_without(train or trainable, valid, [held_out]), valid, [held_out]) for held_out in pool]
    else:
        if train is None and test is None:
            test = _without(dataset.usual_test_envs(), _without(valid, official.get("valid", [])))
            if not (test or (may_test_nothing and len(names) == 1)):
                raise config_error(
                    where, f"say which to hold out with `test_envs`: `each`, or a list from {_some(names)}"
                )
            held_out = [] if official else test
        else:
            held_out = test or []
        # With official splits, an environment is both trained and tested on if nothing else could train.
        rest = _without(trainable, valid, held_out) or (_without(trainable, valid) if official else [])
        train = train or dataset.usual_train_envs(rest)
        test = test or _without(official.get("test", []), _without(valid, official.get("valid", [])))
        found = [Roles(train, valid, [] if tests_nothing else test or _without(names, train, valid))]
    for roles in found:
        _check(dataset, names, roles, run, where)
    return found


def leaving_one_more_out(dataset: Dataset, names: list[str], found: list[Roles], where: object) -> list[Roles]:
    """Leave-one-out's extra runs. Two test environments that leave each other out share one."""
    extra: dict[tuple[str, ...], Roles] = {}
    for roles in found:
        if len(roles.train) < 2 or set(roles.train) & set(roles.test):
            raise config_error(where, "leave-one-out needs two or more training environments that are not tested")
        for left_out in roles.train:
            test = [name for name in names if name in (left_out, *roles.test)]
            extra.setdefault(tuple(test), Roles(_without(roles.train, test), roles.valid, test))
    for roles in extra.values():
        _check(dataset, names, roles, {}, where)
    return list(extra.values())


def _check(dataset: Dataset, names: list[str], roles: Roles, run: dict[str, Any], where: object) -> None:
    official, by_role = dataset.official_splits(), roles._asdict()
    if not roles.train or not (roles.test or dataset.unlabelled_environments()):
        place = key_of(run, "train_envs" if roles.train else "test_envs") or where
        raise config_error(
            place, f"no environment is left to {'test' if roles.train else 'train'} on, of {_some(names)}"
        )
    for first, second in [("train", "test"), ("valid", "test"), ("train", "valid")]:
        has_rows_for_both = set(official.get(first, [])) & set(official.get(second, [])) if second == "test" else set()
        if both := set(by_role[first]) & set(by_role[second]) - has_rows_for_both:
            raise config_error(
                key_of(run, f"{second}_envs") or key_of(run, f"{first}_envs"),
                f"{min(both)!r} is both in {first}_envs and in {second}_envs",
            )
    if official and (lacking := _without(roles.train, official.get("train", []))):
        raise config_error(key_of(run, "train_envs") or where, f"{lacking[0]!r} has no official training examples")
    try:
        dataset.check(list(roles.train), [*roles.test, *_without(roles.valid, roles.test)])
    except ValueError as error:
        raise config_error(key_of(run, "train_envs") or where, str(error)) from None


def _require_labels(dataset: Dataset, run: dict[str, Any]) -> None:
    for field in (f"{role}_envs" for role in Roles._fields):
        given = run.get(field)
        for name in dataset.unlabelled_environments():
            if name in (given if isinstance(given, list) else [given]):
                problem = f"{name!r} is in `unlabelled_envs`, so it can neither train nor be scored"
                raise config_error(key_of(run, field), problem)


def _without(names: Sequence[str], *others: Sequence[str]) -> list[str]:
    dropped = {name for other in others for name in other}
    return [name for name in names if name not in dropped]


def _some(names: list[str]) -> str:
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")


def _listed(run: dict[str, Any], field: str, names: list[str], groups: dict[str, list[str]]) -> list[str] | None:
    """The named environments in the dataset's order, so that the order typed does not change a run."""
    value, where = run.get(field), key_of(run, field)
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) for item in items):
        raise config_error(where, f"expected a list of one or more of {_some(names)}")
    typed = [name for item in items for name in groups.get(item, [plain_name(str(item))])]
    for position, name in enumerate(typed):
        if name not in names:
            raise config_error(where, unknown("environment", name, [*groups, *names]))
        if name in typed[:position]:
            raise config_error(where, f"{name!r} is given twice")
    return [name for name in names if name in typed]
