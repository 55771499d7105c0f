import shutil

import pytest
from playwright.sync_api import sync_playwright

import tersely
from tersely.data.runs import Run

HOSTILE = "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"


@pytest.fixture
def visit():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    trouble = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def visit(path, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 900})
            page.on("pageerror", trouble.append)
            page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
            page.goto(path.as_uri())
            page.wait_for_selector(".chart .main-svg")
            return page

        yield visit
        browser.close()
    assert not trouble


def test_the_report_shows_the_run(visit, tiny_run):
    page = visit(tiny_run / "report.html")
    for row, result in zip(
        page.locator("#results tbody tr").all(), Run(tiny_run).summary().results, strict=False
    ):
        assert row.inner_text().startswith(f"{result.name}\t{result.accuracy:.1%} (")
    assert page.locator("#results .chart .errorbar").count() == 3
    assert page.locator("#training .chart .scatterlayer").count() >= 5

    page.select_option("#problem", index=3)
    panels = page.locator(".example:visible figure").all()
    for panel, name in zip(panels, ["aot-sft", "aot-o3"], strict=True):
        sample = Run(tiny_run).samples(name)[3]
        assert page.input_value("#problem") == sample.problem
        assert panel.locator("figcaption").inner_text() == f"{name} {sample.status}, {sample.steps} steps"
        assert panel.locator("rect").count() > 1


def test_runs_are_compared_and_their_text_stays_text(visit, tiny_run, tmp_path):
    other = Run(shutil.copytree(tiny_run, tmp_path / "<b>'other'"))
    samples = other.samples("aot-o3")
    samples[0].response = f"State: 1\nThinking: {HOSTILE}\nNext state: 2\n"
    other.write_samples("aot-o3", samples)
    page = visit(tersely.report(tiny_run, other.path, out=tmp_path / "both.html"), width=390)
    assert "<b>'other'/aot-o3 vs tiny/aot-o3\t+0.0" in page.inner_text("#results")
    assert HOSTILE in page.text_content("#trees")
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 390]
