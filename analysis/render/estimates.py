"""The estimates of accuracy without labels, as a grid and as records."""

from collections.abc import Sequence
from statistics import fmean

from ...trainables.store.files import Json
from ..stats.estimates import TITLES
from ..summary.columns import grouped
from ..summary.estimates import Estimated, Estimates
from .entries import CHANGED_CODE_MARK, EMPTY, TEST_INPUTS_MARK, Entry, Grid, Heading, number

ESTIMATE_FIELDS = ["dataset", "held_out", "algorithm", "setting", "seed", "key", "environment", "accuracy", *TITLES]


def estimate_grid(estimates: Estimates, by_environment: bool) -> Grid:
    """A row for each column, or for each of its test environments. Errors are taken before any mean."""
    has_one_data = len({each.column.data for each in estimates.found}) == 1

    def title(each: Estimated) -> str:
        column = each.column
        name = column.title if has_one_data else f"{column.data_title}: {column.title}"
        return f"{name}, {each.environment}" if by_environment and not column.held_out else name

    lines = grouped(((each.column.key, title(each)), each) for each in estimates.found)
    rows = [
        (name, [_true_entry(found), *(_entry(found, estimator) for estimator in TITLES)])
        for (_, name), found in lines.items()
    ]
    correlations = map(estimates.rank_correlation, TITLES)
    rows += [
        ("Mean absolute error", [Entry(""), *(_mean_error(list(lines.values()), name) for name in TITLES)]),
        ("Rank correlation", [Entry(""), *(Entry(EMPTY if r is None else number(r, 2)) for r in correlations)]),
    ]
    place = f"{estimates.found[0].column.data_title}, " * has_one_data
    headings = [Heading("", name) for name in ["True", *TITLES.values()]]
    return Grid(
        headings,
        rows,
        "OOD-Test Acc",
        title=f"{place}OOD-Test Acc (%) and its estimates without labels (mean absolute error)",
    )


def _true_entry(found: Sequence[Estimated]) -> Entry:
    """With the marks that its cell has in the main table."""
    column, seeds = found[0].column, len({each.run.key for each in found})
    marks = [f"[{seeds}/{len(column.runs)}]"] * (seeds < len(column.runs))
    marks += [CHANGED_CODE_MARK] * bool(column.changed_code) + [TEST_INPUTS_MARK] * bool(column.seen_inputs)
    return _marked(fmean(each.accuracy for each in found), marks)


def _marked(value: float, marks: list[str]) -> Entry:
    return Entry(" ".join([number(value, 1), *marks]), marks=tuple(marks))


def _entry(found: Sequence[Estimated], estimator: str) -> Entry:
    if not _all_have(found, estimator):
        return Entry(EMPTY)
    estimate, error = fmean(each.estimates[estimator] for each in found), fmean(each.error(estimator) for each in found)
    return _marked(estimate, [f"({number(error, 1)})"])


def _mean_error(lines: Sequence[Sequence[Estimated]], estimator: str) -> Entry:
    """Over the rows. If some lack this estimator, it says how many have it."""
    errors = [fmean(each.error(estimator) for each in found) for found in lines if _all_have(found, estimator)]
    if not errors:
        return Entry(EMPTY)
    return _marked(fmean(errors), [f"({len(errors)} of {len(lines)})"] * (len(errors) < len(lines)))


def _all_have(found: Sequence[Estimated], estimator: str) -> bool:
    return all(estimator in each.estimates for each in found)


def estimates_json(estimates: Estimates) -> list[Json]:
    """With ESTIMATE_FIELDS, for each run and test environment."""
    return [
        {
            "dataset": column.data.dataset,
            "held_out": column.held_out,
            "algorithm": column.title,
            "setting": dict(column.setting),
            "seed": run.seed,
            "key": run.key,
            "environment": environment,
            "accuracy": accuracy,
            **{name: found.get(name) for name in TITLES},
        }
        for column, run, environment, accuracy, found in estimates.found
    ]
