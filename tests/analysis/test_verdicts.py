"""What the terminal says under a table: the verdict, the warnings, `--notes` and `--only`."""

import json

import numpy as np
import pytest
from scipy import stats
from support import TINY, flat
from table_support import invented, notes_of, table, with_values

from shiftsweep import analysis
from shiftsweep.trainables.store.files import ResultsError

EACH = TINY.replace("RotatedDigits: {}", "RotatedDigits: {angles: [0, 30], test_envs: each}")
THREE = EACH + "  Focal: {}\n  Mine: {use: LabelSmoothing}\n"
SCORES = {
    "ERM": [[60, 61, 62, 60], [70, 72, 71, 73]],
    "Focal": [[62, 60, 63, 61], [69, 73, 72, 73]],
    "Mine": [[64, 64, 66, 65], [73, 77, 74, 74]],
}
"""By held-out environment, and then by seed."""
WHOLE = """
RotatedDigits, OOD-Test Acc (%) on each held-out environment
                0          30     Average
-------------------------------------------
ERM    60.8 ± 1.0  71.5 ± 1.3  66.1 ± 0.8
Focal  61.5 ± 1.3  71.8 ± 1.9  66.6 ± 0.9
Mine   64.8 ± 1.0  74.5 ± 1.7  69.6 ± 0.9 ▲

Average OOD-Test Acc: Mine beats ERM by 3.5 points (95% interval 2.9 to 4.1). Focal: +0.5 (−0.1 to +1.1), not
significant.

tiny: mean ± SD of 4 seeds, in percent. Runs are scored at their last step. ▲: significantly better than ERM (paired
t-test, Holm-corrected, p<0.05). Details: --notes
"""


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    def value(run):
        return SCORES[run.algorithm][run.held_out == "30"][run.seed]

    return with_values(tmp_path_factory.mktemp("three"), THREE.replace("seeds: [0]", "seeds: [0, 1, 2, 3]"), value)


def p_of(method, baseline="ERM"):
    return stats.ttest_rel(np.mean(SCORES[method], axis=0), np.mean(SCORES[baseline], axis=0)).pvalue


def adjusted(results, *arguments):
    printed = json.loads(table(results, "--format", "json", "--compare", "--row", "ood_test/acc", *arguments))
    tested = [each for each in printed["comparisons"] if each["adjusted_p"] is not None]
    assert {each["held_out"] for each in tested} == {"Average"}
    return {(each["algorithm"], each["baseline"]): each["adjusted_p"] for each in tested}


def test_the_whole_output(three):
    assert table(three, "--row", "ood_test/acc") == WHOLE.strip()


def test_only_averages_are_tested_and_corrected_over_the_methods(three):
    assert adjusted(three) == pytest.approx({("Focal", "ERM"): p_of("Focal"), ("Mine", "ERM"): 2 * p_of("Mine")})


def test_the_tests_follow_only(three):
    assert adjusted(three, "--only", "Mine", "--only", "ERM") == pytest.approx({("Mine", "ERM"): p_of("Mine")})
    expected = pytest.approx({("Mine", "Focal"): p_of("Mine", "Focal")})
    assert adjusted(three, "--only", "Mine", "--only", "Focal") == expected
    assert adjusted(three, "--only", "Mine", "--baseline", "Focal") == expected
    assert set(analysis.table(results=three.root, only="Mine").algorithm) == {"Mine"}
    [unshown] = [each for each in notes_of(three, only=["ERM", "Mine"]) if each.code == "unshown"]
    assert unshown.values["names"] == ("Focal",)
    with pytest.raises(ResultsError, match="did you mean 'Focal'"):
        table(three, "--only", "focal")


def test_only_takes_a_setting_and_leaves_out_the_warnings_of_other_methods(tmp_path):
    text = TINY.replace("ERM: {}", "ERM: {lr: {grid_search: [1, 2]}}") + "  MTL: {best: ood_test/acc}\n  Focal: {}\n"
    results = invented(tmp_path, [70, 71, 72, None], text=text)
    shown = json.loads(table(results, "--format", "json", "--select", "none", "--only", "ERM (lr=2)"))
    assert ({cell["algorithm"] for cell in shown["cells"]}, shown["warnings"]) == ({"ERM (lr=2)"}, [])


def test_where_nothing_is_significant_the_verdict_says_what_is_ruled_out(three):
    high = stats.ttest_rel(*(np.mean(SCORES[name], axis=0) for name in ("Focal", "ERM"))).confidence_interval().high
    said = flat(table(three, "--only", "ERM", "--only", "Focal"))
    assert f"An improvement of more than {high:.1f} points is ruled out." in said


def test_a_second_winner_is_not_said_to_be_beaten_by_the_first(tmp_path):
    values = [60, 70, 65, 61, 71.1, 66.2, 62, 72, 67]
    said = flat(table(invented(tmp_path, values, "seeds=[0, 1, 2]", text=TINY + "  A: {use: MMD}\n  B: {use: SD}")))
    assert "A beats ERM by 10.0 points (95% interval 9.9 to 10.2). So does B, by 5.1 (4.8 to 5.4)." in said


def test_notes_and_json_have_the_ranges_and_every_chosen_setting(tmp_path):
    methods = "".join(f"  M{n}: {{use: SD, penalty_weight: {{grid_search: [{n}, 99]}}}}\n" for n in range(1, 8))
    results = with_values(tmp_path, EACH + methods, lambda run: 70, "lr={loguniform: [1e-4, 1e-2]}", "num_samples=2")
    full, notes = flat(table(results, "--notes")), " ".join(json.loads(table(results, "--format", "json"))["notes"])
    expected = ["All methods: lr log-uniform from 0.0001 to 0.01.", "M7: penalty_weight in {7, 99}.", "model=MLP"]
    for cell in analysis.table(results=results.root, rows=["ood_test/acc"]).query("held_out != 'Average'").itertuples():
        setting = ", ".join(map("=".join, cell.setting.items()))
        expected.append(f"RotatedDigits → {cell.held_out} {cell.algorithm}: {setting} (best of")
    assert len(expected) == 3 + 16
    assert [text for text in expected if text not in full or text not in notes] == []
    assert not any(text in flat(table(results)) for text in expected)


def test_the_terminal_shows_a_few_warnings_of_a_kind_and_the_notes_all(tmp_path):
    text = TINY + "".join(f"  M{n}: {{use: ERM, lr: {n}}}\n" for n in range(1, 6))
    results = with_values(
        tmp_path, text, lambda run: None if run.algorithm == f"M{run.seed}" else 70, f"seeds={list(range(6))}"
    )
    assert [table(results, *each).count(" missing") for each in ([], ["--notes"])] == [3, 5]
    assert len(json.loads(table(results, "--format", "json"))["warnings"]) == 5
