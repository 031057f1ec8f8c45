"""From the results to a page of text that says what failed and which defaults win."""

from .log import Results

DEFAULTS, DEFAULTS_AGAIN = "the defaults, not compiled", "the same again"
FIGURES = ("step_ms", "scoring_us")
LEAST_NOISE = 0.05
"""A smaller difference is a tie. So is one that is smaller than that between two timings of the defaults."""
MAX_PROBLEMS_SHOWN = 25


def is_complete(results: Results) -> bool:
    return all(result["state"] == "passed" for result in results.values())


def summary(results: Results) -> str:
    machine = results["machine", ""]
    heading = [f"{machine['device']}, {machine['cores']} cores, torch {machine['torch']}"]
    if machine["device"].startswith("CPU"):
        heading.append("This is a rehearsal. Its timings and verdicts say nothing about a GPU.")
    parts = (_protocol, _sweeps, _timings, _kernels, _checks, _problems)
    sections = [heading, *(part(results) for part in parts)]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def verdict(ratios: list[float], noise: list[float]) -> str:
    """`ratios` are a change's times over those of the defaults."""
    faster = any(ratio < 1 / (1 + margin) for ratio, margin in zip(ratios, noise, strict=True))
    slower = any(ratio > 1 + margin for ratio, margin in zip(ratios, noise, strict=True))
    if faster:
        return "mixed" if slower else "THE CHANGE WINS"
    return "the default wins" if slower else "a tie"


def _checks(results: Results) -> list[str]:
    checks = [result for (part, case), result in results.items() if part == "checks" and case]
    if not checks:
        return []
    passed = [check for check in checks if check["state"] == "passed"]
    furthest = max((check.get("parts_per_million", 0) for check in passed), default=0) / 1e6
    return [f"Tests: {len(passed)} of {len(checks)} passed. Their largest relative difference is {furthest:.1g}."]


def _timings(results: Results) -> list[str]:
    times: dict[str, dict[tuple[str, str], float]] = {}
    for (_, case), result in results.items():
        if "scoring_us" in result:
            change, network = case.split(" / ")
            times.setdefault(change, {}).update({(network, figure): result[figure] for figure in FIGURES})
    if DEFAULTS not in times:
        return []
    usual, again = times[DEFAULTS], times.get(DEFAULTS_AGAIN, {})
    pairs = {column: (value, again.get(column, value)) for column, value in usual.items()}
    noise = {column: max(LEAST_NOISE, max(pair) / min(pair) - 1) for column, pair in pairs.items()}
    lines = ["A step of IRMv1 in ms, and scoring one image in microseconds:"]
    lines.append(f"{'':28}" + "".join(f"{network + ' ' + figure.partition('_')[0]:>19}" for network, figure in usual))
    for change, own in times.items():
        ratios = {column: own[column] / usual[column] for column in usual if column in own}
        cells = [f"{own[column]:.1f} ({ratios[column]:.2f}x)" if column in own else "-" for column in usual]
        judged = verdict(list(ratios.values()), [noise[column] for column in ratios])
        shown = "" if change in (DEFAULTS, DEFAULTS_AGAIN) or not ratios else judged
        lines.append(f"{change:28}" + "".join(f"{cell:>19}" for cell in cells) + f"  {shown}".rstrip())
    peaks = {
        case: result["peak_gb"]
        for (_, case), result in results.items()
        if case.startswith(DEFAULTS) and "peak_gb" in result
    }
    return [
        *lines,
        "Peak memory: " + ", ".join(f"{case.split(' / ')[1]} {peak:.1f} GB" for case, peak in peaks.items()),
    ]


def _kernels(results: Results) -> list[str]:
    lines = []
    for (_, network), result in results.items():
        if "longest" in result:
            lines.append(f"A step of {network} has {result['kernels']} kernels, which take {result['busy_ms']:.1f} ms:")
            lines += [f"{ms:8.2f}  {name.replace('at::native::', '')[:110]}" for name, ms in result["longest"]]
    return lines


def _protocol(results: Results) -> list[str]:
    ours, theirs = (results.get((part, "a round"), {}) for part in ("protocol", "domainbed_protocol"))
    if "rounds" not in ours:
        return []
    lines = [f"ResNet-50 under the protocol, from one evaluation to the next, through {ours['through']}:"]
    for name, seconds in ours["rounds"].items():
        ratio = f", {theirs['round'] / seconds:.1f} times as fast as DomainBed's ERM" if "round" in theirs else ""
        lines.append(f"{name:8}{seconds:6.1f} s{ratio}")
    return lines + ours["warnings"]


def _sweeps(results: Results) -> list[str]:
    ours, theirs = (results.get((part, "to the end"), {}) for part in ("sweep", "domainbed"))
    if "seconds" not in ours:
        return []
    lines = [f"{ours['runs']} took {ours['seconds']:.0f} s to their table, through {ours['through']}."]
    if "seconds" in theirs:
        ratio = theirs["seconds"] / ours["seconds"]
        lines.append(
            f"At the rate of its first steps, DomainBed takes {theirs['seconds']:.0f} s, {ratio:.1f} times that."
        )
    elif (stopped := results.get(("domainbed", ""), {})).get("state") == "out of time":
        lines.append(
            f"DomainBed had not finished when it was stopped, about {stopped['seconds']:.0f} s after its start."
        )
    return lines + ours["warnings"]


def _problems(results: Results) -> list[str]:
    problems = [
        f"{result['state']}: {part} {case} {' '.join(result.get('error', '').split())[:150]}".rstrip()
        for (part, case), result in sorted(results.items(), key=lambda item: item[1]["state"] != "failed")
        if result["state"] != "passed"
    ]
    more = [f"and {len(problems) - MAX_PROBLEMS_SHOWN} more"] if len(problems) > MAX_PROBLEMS_SHOWN else []
    return problems[:MAX_PROBLEMS_SHOWN] + more or ["Nothing failed, and nothing ran out of time."]
