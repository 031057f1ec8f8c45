"""`shiftsweep table A B`."""

import json

import pytest
from domainbed_sweeps import run_text, write_run
from scipy import stats
from support import TINY, train
from table_support import invented, said, table

from shiftsweep import analysis
from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.summary.launches import choose_launches
from shiftsweep.analysis.summary.summarize import View
from shiftsweep.sweeps.importing.domainbed import import_domainbed
from shiftsweep.trainables.store.files import ResultsError

THREE = "seeds=[0, 1, 2]"
IRM = TINY.replace("ERM: {}", "IRMv1: {}")
PUBLISHED = "published: {source: SOURCE, values: {RotatedDigits: {ERM: {ood_test/acc: 55}}}}\n"


def joined(results, *arguments, names=("a", "b")):
    return json.loads(table(results, *names, *arguments, "--row", "ood_test/acc", "--format", "json", "--compare"))


def means(found):
    return {(cell["dataset"], cell["held_out"], cell["algorithm"]): round(cell["mean"], 6) for cell in found["cells"]}


def by_algorithm(found):
    return {cell["algorithm"]: round(cell["mean"], 6) for cell in found["cells"]}


def test_two_sweeps_give_the_cells_and_paired_tests_of_one_that_has_both(tmp_path):
    invented(tmp_path, [60, 62, 64], "name=a", THREE)
    invented(tmp_path, [70, 73, 74], "name=b", THREE, text=IRM)
    results = invented(tmp_path, [None] * 6, "name=both", THREE, text=TINY + "  IRMv1: {}\n")
    found, expected = joined(results), joined(results, names=["both"])
    assert (found["cells"], found["comparisons"]) == (expected["cells"], expected["comparisons"])
    assert found["comparisons"][0]["p"] == pytest.approx(stats.ttest_rel([70, 73, 74], [60, 62, 64]).pvalue)
    assert found["caption"].startswith("a (ERM; launched with --set name=a --set seeds=[0, 1, 2]) and b (IRMv1; ")
    assert list(analysis.table(["b", "a"], results.root).algorithm.unique()) == ["IRMv1", "ERM"]
    assert table(results, "a", "a") == table(results, "a")
    with pytest.raises(ResultsError, match="--launch is for one sweep"):
        table(results, "a", "b", "--launch", "0")


def test_one_label_for_other_runs_names_its_sweeps_and_keeps_its_published_value(tmp_path):
    invented(tmp_path, [60, 62, 64], "name=a", THREE, text=TINY + PUBLISHED)
    other_source = TINY + PUBLISHED.replace("SOURCE", "Another")
    found = joined(results := invented(tmp_path, [70, 73, 76], "name=b", THREE, "lr=0.5", text=other_source))
    assert by_algorithm(found) == {"ERM [a]": 62, "ERM [b]": 73}
    assert [cell["published"] for cell in found["cells"]] == [55, None]
    assert said(results, "other_sources", "a", "b")["sweeps"] == ["b"]
    assert said(results, "runs_differ", "a", "b")["settings"] == ["lr"]
    assert "--set lr=0.5" in found["caption"]


def test_the_same_runs_are_shown_once_with_all_their_seeds(tmp_path):
    invented(tmp_path, [60, 62], "name=a", "seeds=[0, 1]")
    results = invented(tmp_path, [None, 70, None, 73, 67, 76], "name=b", THREE, text=TINY + "  IRMv1: {}\n")
    for names in ("ab", "ba"):
        found = joined(results, names=names)
        assert (by_algorithm(found), len(found["comparisons"])) == ({"ERM": 63, "IRMv1": 73}, 1)


def test_seeds_with_no_number_in_common_are_tested_as_unpaired(tmp_path):
    invented(tmp_path, [60, 62, 64], "name=a", THREE)
    found = joined(invented(tmp_path, [70, 75], "name=b", "seeds=[7, 8]"))
    assert found["comparisons"][0]["p"] == pytest.approx(
        stats.ttest_ind([70, 75], [60, 62, 64], equal_var=False).pvalue
    )
    assert "2 to 3 seeds" in found["caption"]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("datasets.RotatedDigits.test_envs=[0]", "its test environments"),
        ("datasets.RotatedDigits.angles=[0, 10, 75]", "its options"),
        ("oracle_fraction=0.2", "the part of them that is scored"),
    ],
)
def test_other_test_data_is_never_compared(tmp_path, override, cause):
    invented(tmp_path, [60, 62, 64], "name=a", THREE)
    found = joined(results := invented(tmp_path, [90, 92, 94], "name=b", THREE, override, text=IRM))
    assert means(found) == {("RotatedDigits [a]", None, "ERM"): 62, ("RotatedDigits [b]", None, "IRMv1"): 92}
    assert found["comparisons"] == []
    assert said(results, "separated", "a", "b")["what"] == cause


def test_one_test_environment_stands_under_the_same_held_out_one(tmp_path):
    angles = "datasets.RotatedDigits={angles: [0, 30], test_envs: TESTED}"
    invented(tmp_path, [50, 60, 52, 62], "name=a", "seeds=[0, 1]", angles.replace("TESTED", "each"))
    found = joined(invented(tmp_path, [70, 73], "name=b", "seeds=[0, 1]", angles.replace("TESTED", "[30]"), text=IRM))
    assert [(each["held_out"], each["mean"]) for each in found["comparisons"]] == [("30", pytest.approx(10.5))]
    assert ("RotatedDigits", "Average", "IRMv1") not in means(found)


def test_each_sweep_selects_by_its_own_rule_and_the_caption_says_which(tmp_path):
    text = TINY.replace("ERM: {}", "ERM: {lr: {grid_search: [0.1, 0.2]}}")
    invented(tmp_path, [{"id_valid": 90, "ood_test": 60}, {"id_valid": 80, "ood_test": 70}], "name=a", text=text)
    results = invented(tmp_path, [None, None], "name=b", "select=ood_test/acc", text=text)
    found = joined(results)
    assert by_algorithm(found) == {"ERM [a]": 60, "ERM [b]": 70}
    assert "In b: Settings were chosen by the mean over seeds of ood_test/acc, which reads the test" in found["caption"]
    assert by_algorithm(joined(results, "--select", "id_valid/acc")) == {"ERM": 60}


def test_a_protocol_a_plain_sweep_and_domainbed_s_own_runs_keep_their_cells(tmp_path):
    text = TINY.replace("RotatedDigits: {}", "Mine: {use: RotatedDigits, angles: [0, 30, 60], test_envs: each}")
    train(tmp_path, text + "protocol: domainbed\nnum_samples: 1\n", "name=a", "max_steps=5")
    results, _ = train(tmp_path, text, "name=b", "max_steps=5")
    write_run(tmp_path / "sweep" / "run", run_text())
    import_domainbed(tmp_path / "sweep", "c", results)
    found = joined(results, names="abc")
    for name in "abc":
        alone = means(joined(results, names=name))
        assert {(f"Mine [{name}]", *key[1:]): mean for key, mean in alone.items()}.items() <= means(found).items()
    assert found["comparisons"] == []
    assert "In a: DomainBed's protocol" in found["caption"]
    assert "In c: Imported from DomainBed" in found["caption"]
    page = write_report(results, choose_launches(results, ["c", "a"]), View(floors=True), tmp_path / "report")
    assert "Mine [c]" in page.read_text()
