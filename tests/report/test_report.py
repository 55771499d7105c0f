import json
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

        def visit(path, width=1200, scheme="light"):
            page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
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


@pytest.mark.parametrize(
    ("width", "scheme", "paper"), [(1200, "light", "255, 255, 255"), (390, "dark", "21, 23, 27")]
)
def test_the_audit_page_browses_traces_as_text(visit, tmp_path, width, scheme, paper):
    thought = "Let me see.\n\nOne way.\n\nAlternatively, the answer is 4.\n\nWait. {}"
    rows = [
        {"problem": f"sum {n}", "answer": 4, "reasoning": thought.format(n), "response": "4"}
        for n in range(120)
    ]
    rows.append({"problem": HOSTILE, "answer": 4, "reasoning": thought.format(HOSTILE), "response": HOSTILE})
    for name in ("<i>a", "b"):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tersely.audit(tmp_path / "<i>a.jsonl", tmp_path / "b.jsonl", out=tmp_path / "out")
    page = visit(tmp_path / "out/audit.html", width, scheme)
    assert (
        "b.jsonl vs <i>a.jsonl\t+0.0" in page.inner_text("#results") and page.locator(".item").count() == 50
    )
    page.fill("#search", "HACKED")
    page.locator(".item").last.click()
    assert page.locator(".item").count() == 2 and page.text_content("#trace pre .after") == f"Wait. {HOSTILE}"
    kinds = [node.get_attribute("class") for node in page.locator("#trace circle").all()]
    assert kinds == ["needed", "dead", "answer", "after"]
    colour = "getComputedStyle(document.body).backgroundColor"
    state = f"[window.hacked, document.documentElement.scrollWidth, {colour}]"
    assert page.evaluate(state) == [None, width, f"rgb({paper})"]
