import ast
import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest

import tersely
from tersely.data.runs import RECORDED, Run
from tersely.strategies import STRATEGIES
from tersely.tasks import TASKS
from tersely.training.methods import STAGES
from tersely.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_schemas_are_current_and_describe_a_real_run(tiny_run, shortened, tmp_path):
    schemas = runpy.run_path(str(ROOT / "docs/schemas/generate.py"))["SCHEMAS"]
    config = Run(tiny_run).config()
    tersely.audit(tiny_run, out=tmp_path)
    tersely.eval(tiny_run, limit=2, out="eval")
    stored = {
        "call": map(json.loads, Path("eval/calls.jsonl").read_text().strip().splitlines()),
        "audit": [json.loads((tmp_path / "audit.json").read_text())],
        "summary": [json.loads((tiny_run / "summary.json").read_text())],
        "sample": map(json.loads, (tiny_run / "samples/aot-o3.jsonl").read_text().splitlines()),
        "rollout": map(json.loads, (tiny_run / "rollouts/aot-o3.jsonl").read_text().splitlines()),
        "metrics": Run(tiny_run).metrics(),
        "recipe": [{key: config[key] for key in config.keys() - {*RECORDED}}],
        "preflight": [json.loads((shortened / "preflight.json").read_text())],
        "card": [json.loads((tiny_run / "models/aot-o3/tersely.json").read_text())],
    }
    for name, schema in schemas.items():
        assert json.loads((ROOT / f"docs/schemas/{name}.json").read_text()) == schema
        for record in stored[name]:
            jsonschema.Draft202012Validator(schema).validate(record)


@pytest.mark.parametrize(
    ("page", "configs"),
    [
        ("recipes", [Recipe, *STAGES.values()]),
        ("strategies", STRATEGIES.values()),
        ("tasks", [kind for kind, _ in TASKS.values()]),
    ],
)
def test_every_setting_is_documented(page, configs):
    text = (ROOT / f"docs/{page}.md").read_text()
    keys = [config.flat_keys() if config in STAGES.values() else config.model_fields for config in configs]
    assert [key for own in keys for key in own if f"`{key}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_script_imports_only_what_the_package_has():
    for script in [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("examples/*.py")]:
        for node in ast.walk(ast.parse(script.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "tersely":
                exec(compile(ast.Module([node], []), script, "exec"), {})
