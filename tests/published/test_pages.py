"""The numbers in the docs are those of the records in docs/results."""

import json
import re

import pytest
import torch
from markdown_it import MarkdownIt
from published.manual import DOCS, GENERATED, PAGES, README, RESULTS, refilled
from scipy import stats
from support import REPOSITORY, plan
from table_support import table
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

from shiftsweep.sweeps.config.sweep_file import PRESETS, find
from shiftsweep.trainables.store.layout import RunFile

TABLE1_PAGE = (REPOSITORY / "docs" / "studies" / "irm-calibration.md").read_text("utf-8")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("launch", RESULTS.launches(), ids=lambda launch: launch.name)
def test_the_records_are_those_of_the_preset_as_shipped_and_a_page_shows_them(tmp_path, monkeypatch, launch):
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path))
    if not launch.imported_from:
        planned = plan(tmp_path, find(launch.name), *launch.overrides or [])
        assert [run.key for run in planned] == [run.key for run in launch.runs]
    shown = [match["arguments"] for page in PAGES for match in GENERATED.finditer(page.read_text("utf-8"))]
    assert launch.name in " ".join(shown).split()


@each_page
def test_generated_parts_are_those_of_the_records_and_the_code(page):
    text = page.read_text("utf-8")
    assert len(GENERATED.findall(text)) == len(re.findall(r"<!--[^>]*shiftsweep table", text))
    assert text == refilled(text), "run: make refill-docs"


def table1_records():
    [launch] = RESULTS.launches("table1")
    return [(run, RESULTS.record(run.key)) for run in launch.runs]


def cells_of(sweep, *arguments):
    return json.loads(table(RESULTS, sweep, "--format", "json", *arguments))["cells"]


def the_24_cells(*arguments):
    """RotatedMNIST from its eight fresh seeds, and PACS from its three."""
    pacs = [cell for cell in cells_of("table1", *arguments) if cell["dataset"] == "PACS"]
    return cells_of("table1-replication", *arguments) + pacs


@pytest.mark.parametrize(
    "options",
    ["--ece-bins 10", "--ece equal-mass", "--ece smooth", "--ece-batch 64", "--ece-batch 256", "--ece-bins 200"],
)
def test_the_cells_within_the_tolerance_are_counted_rightly(options):
    cells, counts = the_24_cells(*options.split()), []
    for metric, tolerances in [
        ("acc", {"RotatedMNIST": 1, "PACS": 2.5}),
        ("ece", {"RotatedMNIST": 1}),
        ("ece", {"PACS": 3}),
    ]:
        chosen = [cell for cell in cells if cell["metric"] == metric and cell["dataset"] in tolerances]
        counts.append(sum(abs(cell["difference"]) <= tolerances[cell["dataset"]] for cell in chosen))
    assert len(cells) == 24
    assert re.search(rf"`{options}` \| {' [|] '.join(map(str, counts))} \| \**{sum(counts)}\b", TABLE1_PAGE)


@pytest.mark.parametrize("page", [README, DOCS / "studies" / "irm-calibration.md"], ids=lambda page: page.name)
def test_the_replication_s_headline_is_scipy_s_paired_interval(page):
    cells = cells_of("table1-replication", "--row", "ood_test/ece")
    erm, irm = ([run["value"] for run in cell["runs"]] for cell in cells)
    low, high = stats.ttest_rel(irm, erm).confidence_interval()
    text = " ".join(page.read_text("utf-8").split())
    assert (
        f"{(low + high) / 2:.2f} points above ERM's (95% interval {low:+.2f} to {high:+.2f})".replace("-", "−") in text
    )


def test_the_calibrators_and_ensembles_on_sketches_are_those_of_the_logits():
    [command] = re.findall(r"table (table1) --results docs/results (--no-published --ensemble [^`]*)", TABLE1_PAGE)
    rows = {}
    for cell in cells_of(*" ".join(command).replace("\\", "").split()):
        if (
            cell["dataset"] == "PACS"
            and cell["algorithm"].startswith("ERM")
            and (digits := {"acc": 1, "ece": 2, "nll": 3, "coverage": 1}.get(cell["metric"]))
        ):
            text = f"{cell['mean']:.{digits}f} ± {cell['std']:.{digits}f}"
            rows.setdefault(cell["algorithm"], []).append(text)
            assert not cell["verdict"]
    assert "\n".join([f"| {name} | {' | '.join(texts)} |" for name, texts in rows.items()][:6]) in TABLE1_PAGE
    assert len(rows) == 10


def test_the_replication_s_confidences_give_its_recorded_scores():
    [launch] = RESULTS.launches("table1-replication")
    assert len(launch.runs) == 16
    for run in launch.runs:
        kept = RESULTS.predictions(run.key, RunFile.CONFIDENCES)
        for split, environments in RESULTS.record(run.key).scores.items():
            for name, scores in environments.items():
                signed = torch.tensor(kept[f"{split}/{name}"]).double()
                error = binary_calibration_error(signed.abs(), (signed > 0).long(), n_bins=10).item()
                assert (scores["n"], scores["acc"], scores["ece"]) == pytest.approx(
                    (len(signed), (signed > 0).double().mean().item(), error), abs=1e-5
                )


def test_the_pacs_logits_are_published_and_give_the_recorded_scores_by_torchmetrics():
    records = [record for run, record in table1_records() if run.dataset == "PACS"]
    assert records
    for record in records:
        saved = RESULTS.predictions(record.key)
        assert sum(len(values) for name, values in saved.items() if name.endswith("/labels")) == 9991
        for split, environments in record.scores.items():
            for name, scores in environments.items():
                logits, labels = (torch.tensor(saved[f"{split}/{name}/{part}"]) for part in ("logits", "labels"))
                error = multiclass_calibration_error(logits.double().softmax(1), labels.long(), 7, n_bins=10)
                accuracy = (logits.argmax(1) == labels).double().mean()
                assert (scores["acc"], scores["ece"]) == pytest.approx((accuracy.item(), error.item()), abs=1e-5)


def anchors(page):
    """What GitHub makes of the page's headings."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    titles = [tokens[number + 1].content for number, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_first_page_leads_to_every_page_and_the_manual_names_every_preset():
    index, running = ((DOCS / name).read_text("utf-8") for name in ("index.md", "running.md"))
    assert [page.name for page in PAGES[2:] if f"]({page.relative_to(DOCS)})" not in index] == ["index.md"]
    assert [preset.stem for preset in PRESETS.glob("*.yaml") if f"`{preset.stem}`" not in running] == []
