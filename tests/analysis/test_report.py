"""The HTML report and its figures."""

import json
import re

import numpy as np
import pytest
from many_environments import sites_sweep
from published.manual import RESULTS
from support import TINY, train
from table_support import edit_record, invented, table

from shiftsweep.analysis.render.wording import worded
from shiftsweep.analysis.report.curve_figures import curve_plots
from shiftsweep.analysis.report.decision_figures import abstention_plots
from shiftsweep.analysis.report.difference_figures import difference_plots
from shiftsweep.analysis.report.figure_choice import FigureChoice
from shiftsweep.analysis.report.figure_files import file_stem
from shiftsweep.analysis.report.introduction import experiment, hollow_calibration
from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.report.ranking import Palette
from shiftsweep.analysis.report.reliability_figures import reliability_plots
from shiftsweep.analysis.report.setting_figures import setting_plots
from shiftsweep.analysis.report.shift_figures import environment_plots, shift_plots
from shiftsweep.analysis.report.temperature_column import with_scaled_baseline
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.trainables.store.layout import RunFile


def summary_of(results, sweep=None):
    return summarize(results, results.launches(sweep)[-1], View())


def test_the_report_is_one_page_with_a_pdf_for_every_figure(trained, tmp_path):
    page = write_report(trained[0], trained[0].launches()[-1], View(floors=True), tmp_path).read_text()
    sections = ["Against ERM + temperature", "Matched accuracy", "Reliability", "Training curves", "Swept settings"]
    sections += ["Temperatures", "Chosen settings", "[floor ", trained[1][0]["key"]]
    assert [text for text in sections if text not in page] == []
    # So it is whole when it is mailed.
    assert set(re.findall(r'src="(\w+):', page)) == {"data"} and "href=" not in page
    pdfs = list(tmp_path.glob("figures/*.pdf"))
    assert len(pdfs) == page.count("<img") == 11
    assert all(pdf.read_bytes().startswith(b"%PDF") for pdf in pdfs)


def test_the_experiment_is_told_in_words(tmp_path):
    assert " ".join(experiment(summary_of(RESULTS, "office-caltech10"))) == (
        "This compares ERM and CORAL on OfficeCaltech10, with 3 seeds. Models are tested on each of the environments "
        "amazon, caltech, dslr and webcam in turn, after training on the others. Model: resnet18.a1_in1k."
    )
    assert experiment(summary_of(invented(tmp_path, [70])))[:2] == [
        "This tests ERM on RotatedDigits, with 1 seed.",
        "Models are trained on the environments 0, 15, 30, 45 and 60, and tested on the environment 75.",
    ]


def test_a_model_at_chance_does_not_pass_for_the_best_calibrated():
    [remark] = hollow_calibration(summary_of(RESULTS, "penalty-weight"))
    assert remark.startswith("IRMv1 (penalty_weight=91257) has the lowest ECE") and "only 10.6%" in remark
    assert list(hollow_calibration(summary_of(RESULTS, "table1"))) == []


@pytest.mark.parametrize("sweep", ["colored-mnist-methods", "office-caltech10"])
def test_a_method_has_one_colour_of_its_own_and_a_legend_names_only_what_is_drawn(sweep):
    summary, colours = summary_of(RESULTS, sweep), set()
    for make in (curve_plots, reliability_plots, abstention_plots):
        for figure in (plot.figure for plot in make(summary, FigureChoice())):
            drawn = {(line.get_label(), line.get_color()) for axes in figure.axes for line in axes.lines}
            drawn = {(label, colour) for label, colour in drawn if not label.startswith("_")}
            [legend] = figure.legends
            named = zip(legend.get_texts(), legend.legend_handles, strict=True)
            assert {(text.get_text(), handle.get_color()) for text, handle in named} == drawn
            colours |= drawn
    assert len(colours) == len(dict(colours)) == len(set(dict(colours).values())) > 1
    assert all(Palette(summary).own_colour(title) == colour for title, colour in colours)


def test_one_bad_method_does_not_squeeze_the_other_differences_onto_zero(tmp_path):
    text = TINY + "".join(f"  A{n}: {{use: ERM, lr: {n + 1}}}\n" for n in range(4))
    values = [80, 81, 80.5, 79, 10, 80, 81.1, 80.4, 79.1, 10.1]
    [plot] = difference_plots(summary_of(invented(tmp_path, values, "seeds=[0, 1]", text=text)), FigureChoice())
    axes = plot.figure.axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["A0", "A1", "A2", "A3"]
    assert -10 < axes.get_xlim()[0] < -1.5 and [text.get_text()[:3] for text in axes.texts] in (["−69"], ["−70"])
    assert axes.get_xlabel().startswith("Right of 0 is better")


def test_a_few_draws_that_differ_in_several_settings_are_not_drawn_as_a_slope(tmp_path):
    text = TINY.replace("ERM: {}", "IRMv1: {penalty_weight: {uniform: [1, 2]}, lr: {loguniform: [1e-4, 1e-2]}}")
    summary = summary_of(invented(tmp_path, [48, 56], "num_samples=2", text=text))
    assert list(setting_plots(summary, choice := FigureChoice())) == [] and choice.omissions
    captions = {plot.name: plot.caption for plot in setting_plots(summary, FigureChoice(everything=True))}
    assert "also differ in lr" in captions["RotatedDigits: penalty_weight"]


def test_reliability_diagrams_say_which_runs_they_lack(trained, results):
    def captions():
        return {plot.caption for plot in reliability_plots(summary_of(results), FigureChoice())}

    [caption] = captions()
    assert "left out" not in caption
    results.run_file(trained[1][0]["key"], RunFile.PREDICTIONS).unlink()
    assert captions() == {f"{caption} Runs without saved logits are left out: 1 on RotatedDigits."}


SHIFTS = {
    # Environment: kind, shift, severity, then seed 0's accuracy and ECE in percent.
    "clean": ("none", "clean", None, 98, 1),
    "blur-mild": ("corruption", "blur", 0.5, 90, 4),
    "blur": ("corruption", "blur", 1, 70, 10),
    "fog": ("corruption", "fog", 1, 50, 30),
}


def shift_study(folder):
    """Two seeds. The second is 2 higher in accuracy and in ECE, so each mean is 1 above the values in SHIFTS."""
    results = invented(folder, [70, 70], "seeds=[0, 1]")
    shifts = {
        env: {"kind": kind, "name": name, "severity": severity, "standard": severity == 1, "generated": False}
        for env, (kind, name, severity, _, _) in SHIFTS.items()
    }
    for run in results.launches()[-1].runs:
        record = results.record(run.key)
        test = {
            env: {"n": 100, "acc": (acc + 2 * run.seed) / 100, "ece": (ece + 2 * run.seed) / 100}
            for env, (*_, acc, ece) in SHIFTS.items()
        }
        spec = record.spec.to_json() | {"test_envs": list(SHIFTS)}
        edit_record(results, run.key, spec=spec, shifts=shifts, scores=record.scores | {"ood_test": test})
    return results


def drawn_points(axes):
    return [point for bars in axes.containers for point in bars.lines[0].get_xydata().round(6).tolist()]


def test_the_shift_figures_draw_the_means_of_the_right_environments(tmp_path):
    results = shift_study(tmp_path)
    overview, corruptions, accuracies, severities = shift_plots(summary_of(results), FigureChoice())
    whole, zoomed = overview.figure.axes
    # The corruptions' point is the mean of blur and fog. The milder blur is not in it.
    assert (drawn_points(whole), drawn_points(zoomed)) == ([[99, 2], [61, 21]], [[99, 2]])
    assert [text.get_text() for text in overview.figure.legends[0].get_texts()] == ["none", "corruption", "ERM"]
    [[(low, _), (high, _)]] = whole.containers[0].lines[2][0].get_segments()
    assert (high - low) / 2 == pytest.approx(np.std([98, 100], ddof=1))
    panels = {axes.get_title(): drawn_points(axes) for axes in corruptions.figure.axes}
    assert panels == {"blur": [[71, 11]], "fog": [[51, 31]]}
    panels = {axes.get_title(): drawn_points(axes) for axes in severities.figure.axes}
    assert panels == {"blur": [[0, 2], [0.5, 5], [1, 11]]}
    assert [drawn_points(axes) for axes in accuracies.figure.axes] == [[[0, 99], [0.5, 91], [1, 71]]]


def test_a_sweep_without_shifts_has_no_shift_figures(trained):
    assert list(shift_plots(summary_of(trained[0]), FigureChoice())) == []


@pytest.mark.parametrize("sweep", ["penalty-weight", "table1"])
def test_the_plot_of_differences_has_the_intervals_and_verdicts_of_compare(sweep):
    [plot] = difference_plots(summary_of(RESULTS, sweep), FigureChoice())
    compared = json.loads(table(RESULTS, sweep, "--compare", "--format", "json"))["comparisons"]
    labels = [" ".join(label.get_text().split()) for label in plot.figure.axes[0].get_yticklabels()]
    for axes, metric in zip(plot.figure.axes, ("acc", "ece"), strict=True):
        expected = [pair for pair in compared if pair["metric"] == metric]
        *lines, _zero = axes.lines
        for pair, interval, mark in zip(expected, lines[::2], lines[1::2], strict=True):
            assert [*interval.get_xdata(), *mark.get_xdata()] == [*pair["interval"], pair["mean"]]
            assert (mark.get_markerfacecolor() != "white") == pair["holds"]
            named = f"{pair['algorithm']} vs {pair['baseline']}", f"{pair['dataset']}: {pair['algorithm']}"
            assert labels[mark.get_ydata()[0]] in named


def test_a_dataset_without_logits_does_not_cost_another_its_temperature():
    summary, warnings = with_scaled_baseline(plain := summary_of(RESULTS, "table1"))
    assert [column.name for column in summary.columns if column.is_scaled_copy] == ["PACS ERM + temperature"]
    assert list(map(worded, warnings)) == [
        "ERM + temperature is left out for RotatedMNIST, where its runs have no saved logits."
    ]
    assert [pair for pair in summary.comparisons if not pair.cell.column.is_scaled_copy] == list(plain.comparisons)


def test_a_report_replaces_only_its_own_sweep_s_files(tmp_path):
    def report(name, algorithm):
        text = TINY.replace("tiny", name) + f"  {algorithm}"
        results = invented(tmp_path, [70, 60] if "IRMv1" in algorithm else [70], text=text)
        write_report(results, results.launches()[-1], View(), tmp_path / "report")
        return {path.name: path.read_bytes() for path in (tmp_path / "report").rglob("[!.]*.*")}

    first, both = report("first", "IRMv1: {}"), report("second", "IRMv1: {}")
    assert first.pop("index.html") == first["first.html"] != both["index.html"] == both["second.html"]
    assert "first--differences-rotateddigits.pdf" in first and first.items() < both.items()
    assert both.keys() - report("first", "").keys() == {"first--differences-rotateddigits.pdf"}


def test_no_two_sweeps_share_a_file():
    names = ["a b", "a-b", "A-b", "a--b", "index", "../a", "夜", "昼", "x" * 300, "x" * 301]
    stems = {file_stem(name).lower() for name in names}
    assert len(stems - {"index"}) == len(names)
    assert all(re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", stem) for stem in stems)


def test_curves_are_drawn_against_a_setting_and_against_a_dataset_s_variant(tmp_path):
    text = TINY + "  IRMv1: {penalty_weight: {grid_search: [10, 1]}}"
    [plot] = setting_plots(summary_of(invented(tmp_path, [70, 50, 60], text=text)), FigureChoice())
    axes = plot.figure.axes[0]
    assert (drawn_points(axes), list(axes.lines[-1].get_ydata())) == ([[0, 60], [1, 50]], [70, 70])
    assert (axes.get_ylabel(), plot.figure.axes[-1].get_xlabel()) == ("OOD-Test accuracy (%)", "Penalty weight")
    results = invented(tmp_path, [90, 40], "test_envs={grid_search: [[0], [75]]}")
    [plot] = setting_plots(summary_of(results), FigureChoice())
    assert drawn_points(plot.figure.axes[0]) == [[0, 90], [1, 40]]


def test_the_curve_against_a_setting_shows_the_step_that_the_table_does(trained):
    results, records = trained
    summary = summarize(results, results.launches()[-1], View(at="0.2"))
    [plot] = setting_plots(summary, FigureChoice())
    by_weight = {}
    for record in records:
        [scores] = (each["scores"] for each in record["milestones"] if each["name"] == "0.2")
        weight = record["spec"]["algorithm"]["options"].get("penalty_weight")
        by_weight.setdefault(weight, []).append(100 * scores["ood_test"]["75"]["acc"])
    axes = plot.figure.axes[0]
    assert [y for _, y in drawn_points(axes)] == pytest.approx([np.mean(by_weight[weight]) for weight in (0.1, 1)])
    assert axes.lines[-1].get_ydata()[0] == pytest.approx(np.mean(by_weight[None]))


@pytest.fixture(scope="module")
def many_sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return summary_of(train(folder, sites_sweep(folder, 15), "seeds=[0]", "eval_sample=50")[0])


def test_many_environments_get_a_point_each_and_a_few_diagrams_from_worst_to_best(many_sites):
    scores = [column.runs[0].scores["ood_test"] for column in many_sites.columns]
    [plot] = environment_plots(many_sites, FigureChoice())
    points = [[100 * values["acc"], 100 * values["ece"]] for values in scores[0].values()]
    assert plot.figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array(points))

    def drawn(choice):
        return [plot.name.split()[-1] for plot in reliability_plots(many_sites, choice) if "OOD-Test" in plot.name]

    ranked = sorted(scores[0], key=lambda env: -sum(each[env]["ece"] for each in scores))
    few = drawn(choice := FigureChoice())
    assert (len(few), few[0], few[-1], len(choice.omissions)) == (6, ranked[0], ranked[-1], 1)
    assert sorted(drawn(FigureChoice(everything=True))) == sorted(ranked)


def test_a_curve_never_joins_a_sample_to_a_whole_split(many_sites):
    [plot] = curve_plots(many_sites, FigureChoice())
    line, last = plot.figure.axes[1].lines[:2]
    assert "calibration" in plot.figure.axes[1].get_ylabel()
    assert max(line.get_xdata()) >= 30 and list(last.get_xdata()) == [40]
    assert last.get_ydata()[0] not in line.get_ydata()


def test_many_algorithms_get_lines_for_the_baseline_and_the_leaders(tmp_path):
    text = TINY + "".join(f"  A{n}: {{use: ERM, lr: {n + 1}}}\n" for n in range(11))
    summary = summary_of(invented(tmp_path, range(50, 62), text=text))

    def lines(choice):
        return [[column.title for column in each] for each in choice.lines(summary, list(summary.columns))]

    leaders = ["ERM", "A10", "A9", "A8", "A7", "A6"]
    assert lines(FigureChoice()) == [leaders]
    assert lines(FigureChoice(everything=True)) == [leaders, ["ERM", "A5", "A4", "A3", "A2", "A1"], ["ERM", "A0"]]
