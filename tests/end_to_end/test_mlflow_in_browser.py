"""The numbers that a browser shows at the address that `shiftsweep ui` prints are the table's."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from browser import SCREEN, browser_page
from playwright.sync_api import expect
from support import COMMAND, TINY, shiftsweep, train, wait_until
from table_support import table

from shiftsweep.sweeps.tracking.addresses import create_own_store
from shiftsweep.sweeps.tracking.ui import SERVER_SETTINGS
from shiftsweep.trainables.store.results import Results

ODD = "<b>it's</b> *IRM* `x` :smile: $&"
SWEEP = f"""{TINY.replace("name: tiny", '''name: "it's <i>tiny & 100%"''')}
  "{ODD}": {{use: IRMv1, penalty_weight: {{grid_search: [0.1, 1]}}}}
select: id_valid/acc
"""
PASSWORD = "for this test alone"
PATIENCE = 120_000


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Seeds that stop at different steps, a setting that is not selected, and the runs of an earlier launch."""
    folder = tmp_path_factory.mktemp("study")
    settings = "seeds=[0, 1]", "max_steps=300", "stop={metric: ood_test/acc, above: 0.4, every: 5}"
    train(folder, SWEEP, "lr=0.1")
    results, records = train(folder, SWEEP, *settings)
    assert len({record["step"] for record in records}) > 1
    return results


def cells(results):
    """By algorithm and by row, such as `OOD-Test ECE`."""
    titles = {"ood_test": "OOD-Test", "id_valid": "ID-Valid", "id_train": "ID-Train", "acc": "Acc", "ece": "ECE"}
    found = json.loads(table(results, "--format", "json"))["cells"]
    return {(cell["algorithm"], f"{titles[cell['split']]} {titles[cell['metric']]}"): cell for cell in found}


def text_of(cell):
    decimals = 1 if cell["metric"] == "acc" else 2
    return f"{cell['mean']:.{decimals}f} ± {cell['std']:.{decimals}f}"


def open_page(page, address):
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    # MLflow's assistant would have the server look for language models.
    page.context.route(re.compile(r"/mlflow/assistant/"), lambda route: route.abort())
    page.goto(address)


def follow(page, title):
    """MLflow opens a description's links in a new tab."""
    with page.context.expect_page(timeout=PATIENCE) as opened:
        page.get_by_role("link", name=title, exact=True).click()
    opened.value.set_default_timeout(PATIENCE)
    return opened.value


def column_link(page, results, algorithm):
    """A column's name starts with its score."""
    score = text_of(cells(results)[algorithm, "OOD-Test Acc"])
    return page.get_by_role("link", name=score).filter(has_text=f" · {algorithm}")


def assert_scores_are_on_screen(page, results):
    """Whatever MLflow has kept of the view."""
    expect(page.get_by_text(f"ERM {text_of(cells(results)['ERM', 'OOD-Test Acc'])}").first).to_be_in_viewport()
    for algorithm in ("ERM", ODD):
        expect(column_link(page, results, algorithm)).to_be_in_viewport()


def assert_table_is_on_screen(page, results, rows):
    names = page.locator('.ag-row [col-id*="Run Name"]')
    expect(names).to_have_count(2)
    for (algorithm, row), cell in cells(results).items():
        if row in rows:
            line = page.locator(".ag-row", has=column_link(page, results, algorithm))
            shown = page.locator(f'.ag-row[row-index="{line.get_attribute("row-index")}"] [col-id="tags.`{row}`"]')
            expect(shown).to_contain_text(text_of(cell))
            box = shown.bounding_box()
            assert box["x"] + box["width"] < SCREEN["width"] and box["y"] + box["height"] < SCREEN["height"]


def assert_report_has_the_table(page, results):
    report = follow(page, "Report")
    first_table = report.frame_locator("iframe").locator("table").first
    for cell in cells(results).values():
        expect(first_table).to_contain_text(text_of(cell))
    page_in_frame = report.frame_locator("iframe")
    page_in_frame.locator("#runs > summary").click()
    page_in_frame.locator("#runs").get_by_role("button", name="Step").click()
    expect(page_in_frame.locator("#runs th[aria-sort]")).to_have_text("Step")
    report.close()


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, process_group=0, text=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def test_the_printed_address_shows_the_table_and_every_link_agrees(results):
    command = [*COMMAND, "ui", results.launches()[-1].name, "--results", results.root]
    with running(command, stdout=subprocess.PIPE) as ui, browser_page() as page:
        open_page(page, address := ui.stdout.readline().strip())
        # On a first visit, MLflow's assistant takes a quarter of the screen.
        page.get_by_role("button", name="Close").first.click()
        assert_table_is_on_screen(page, results, {row for _, row in cells(results)})

        page.get_by_test_id("experiment-metadata-editor-edit-button").locator("+ button").click()
        expect(page.locator("pre")).to_be_in_viewport(ratio=1)
        assert table(results).partition("\n\n")[0].strip() in page.locator("pre").inner_text()
        page.get_by_test_id("experiment-metadata-editor-edit-button").locator("+ button").click()

        page.reload()
        assert_scores_are_on_screen(page, results)

        page.locator('.ag-row [col-id*="Run Name"] button').first.click()
        page.get_by_role("link", name="ERM · seed 1").click()
        expect(page.get_by_text("Finished", exact=True)).to_be_visible()
        page.go_back()
        assert_scores_are_on_screen(page, results)

        # From the list of experiments, in the mode that a new browser has and then in the one for training.
        for mode in ("GenAI", "Model training"):
            page.goto(f"{address.partition('#')[0]}#/experiments")
            listed = page.get_by_role("row").filter(has_text="tiny")
            expect(listed).to_contain_text(text_of(cells(results)["ERM", "OOD-Test Acc"]))
            assert "<!--" not in listed.inner_text()[:150]
            page.get_by_text(mode, exact=True).click()
            listed.get_by_role("link").click()
            expect(page.get_by_role("link", name="Bars", exact=True)).to_be_in_viewport()
        assert_scores_are_on_screen(page, results)

        bars = follow(page, "Bars")
        for chart, row in enumerate(["OOD-Test Acc", "OOD-Test ECE"]):
            means = [f"{cell['mean']:.2f}" for (_, name), cell in cells(results).items() if name == row]
            labels = bars.locator(".js-plotly-plot").nth(chart).locator(".bartext")
            expect(labels).to_have_count(2)
            assert sorted(labels.all_text_contents()) == sorted(means)
        bars.reload()
        expect(bars.get_by_role("heading", name="OOD-Test/Acc").first).to_be_in_viewport()
        bars.close()

        curves = follow(page, "Curves")
        first = curves.locator(".js-plotly-plot").first
        expect(first.locator(".scatterlayer .trace .js-line").first).to_be_attached()
        expect(curves.locator('.ag-row [col-id] a[href*="/runs/"]')).to_have_count(4)
        expect(curves.get_by_role("heading", name="ood_test/ece").first).to_be_in_viewport()
        curves.reload()
        expect(curves.get_by_role("link", name=re.compile(r"^\d+\.\d · ERM · seed 0$"))).to_be_in_viewport()
        expect(curves.get_by_role("heading", name="Test curve/Acc").first).to_be_in_viewport()
        curves.close()

        wait_until(lambda: any(path.stat().st_size > 10_000 for path in results.mlflow_artifacts.rglob("report.html")))
        assert_report_has_the_table(page, results)


def test_a_server_with_a_password(results, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=basic-auth", "--workers=1", f"--port={port}"]
    settings = {
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
        "MLFLOW_AUTH_CONFIG_PATH": str(tmp_path / "auth.ini"),
        **SERVER_SETTINGS,
    }
    # Without the cache, each request spends a third of a second on hashing the password.
    (tmp_path / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\nadmin_username = admin\n"
        "auth_cache_ttl_seconds = 600\n"
    )
    create_own_store(Results(tmp_path))

    def ui(**environment):
        server = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
        return shiftsweep("ui", "--results", results.root, cwd=tmp_path, timeout=600, **server, **environment)

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(command, cwd=tmp_path, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        wait_until(is_up, 300)
        refused = ui()
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "MLFLOW_TRACKING_PASSWORD" in refused.stderr and "Traceback" not in refused.stderr
        done = ui(MLFLOW_TRACKING_USERNAME="admin", MLFLOW_TRACKING_PASSWORD=PASSWORD)
        assert done.returncode == 0, done.stderr
        with browser_page(http_credentials={"username": "admin", "password": PASSWORD}) as page:
            open_page(page, done.stdout.strip())
            # On a first visit, MLflow's assistant takes a quarter of the screen.
            assert_table_is_on_screen(page, results, {"OOD-Test Acc", "OOD-Test ECE"})
            assert_report_has_the_table(page, results)
