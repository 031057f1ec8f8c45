"""What a table says about soups: what they average, and which data chose their runs."""

from ...trainables.metrics import parse_metric
from ..summary.columns import Column, soup_of, step_metrics_in, without_added
from ..summary.summarize import Summary
from .choices import DATA_READ
from .phrases import for_each_column, value_range


def soups_in_brief(summary: Summary) -> list[str]:
    soups = [soup for column in without_added(summary.columns) if (soup := soup_of(column))]
    if not soups:
        return []
    step = "training-domain" if summary.launch.protocol else "reported"
    draws = "draws" if summary.launch.protocol else "settings"
    sentences = [f"A soup is one network, the mean of the weights of one seed's {draws}, each at its {step} step."]
    rules = [step_metrics_in(column, summary.all_settings) for column in without_added(summary.columns)]
    if mixed := {metric or "no data" for metrics in rules if len(metrics) > 1 for metric in metrics}:
        sentences.append(f"Those steps were chosen by {' or '.join(sorted(mixed))}, since the {draws} differ in that.")
    for metric in dict.fromkeys(soup.metric for soup in soups if soup.metric):
        sentences.append(f"A greedy soup chooses among them by {metric}, {DATA_READ[parse_metric(metric).split]}.")
    if any((metric or "").startswith("ood_test/") for metrics in rules for metric in metrics):
        sentences.append("The test environment chose some of those steps, so the soups are oracle results too.")
    return sentences


def soup_notes(summary: Summary) -> list[str]:
    sizes: list[tuple[Column, str]] = []
    measured = False
    for column in filter(soup_of, without_added(summary.columns)):
        records = (summary.results.record(run.key) for run in column.scored)
        if contents := [record.soup for record in records if record and record.soup]:
            members, offered = [len(each.members) for each in contents], [len(each.offered) for each in contents]
            sizes.append((column, f"{value_range(members)} of {value_range(offered)}"))
            measured |= any(each.measured_batch_norm for each in contents)
    batch_norm = ["Batch norm's statistics were measured again for each soup, on training batches."] * measured
    return for_each_column("Runs in each soup", sizes) + batch_norm
