"""Every command and Python example in the README and the docs, run page by page on tiny stand-ins."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import pytest
from conftest import sums, write_rows
from mocks import serving
from typer.main import get_command

from tersely.api.recipe_files import load_recipe
from tersely.cli.commands import app
from tersely.data.splits import SplitSizes
from tersely.models.scratch import Shape
from tersely.training import preflight

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
URL = re.compile(r"https?://[\w.:]+/v1")
HUB_MODELS = [
    "MODEL",
    *(f"HuggingFaceTB/SmolLM2-{kind}" for kind in ("135M", "135M-Instruct", "360M-Instruct")),
]
SMALL = {"updates": 1, "batch": 2, "traces": 4, "drills": 2, "lesson_steps": 1, "checks": 0, "match": []}
COMMAND = get_command(app)


def shrunk(*args):
    """The recipe, checked as it was written and then cut to one small update a stage."""
    plan, task = load_recipe(*args)
    stages = {
        name: type(stage).model_validate(own | {k: v for k, v in SMALL.items() if own.get(k)})
        for name, stage in plan.stages.items()
        for own in [stage.model_dump()]
    }
    sizes = {
        "problems": SplitSizes(train=8, validation=1, test=2),
        "scratch": Shape(width=16, layers=1, heads=2),
    }
    # The stand-in for a Hub model spells a trace letter by letter.
    limit = {"max_tokens": 24} if plan.preflight else {"max_tokens": 3_000} if plan.form == "paper" else {}
    return plan.model_copy(update=sizes | limit | {"stages": stages, "temperatures": [1.0]}), task


def tersely(*args):
    assert not COMMAND.main(list(map(str, args)), standalone_mode=False)


def shrink(patch):
    patch.setattr(import_module("tersely.api.training_run"), "load_recipe", shrunk)
    patch.setattr(import_module("tersely.api.eval"), "DEFAULT_PROBLEMS", 2)
    patch.setattr(import_module("tersely.api.export"), "DRAWN", SplitSizes(train=8, validation=1, test=2))
    patch.setattr(preflight, "SOLVED_AT_LEAST", 0)
    patch.setattr(preflight, "PROBLEMS", 1)


@pytest.fixture(scope="module")
def given(rambler, tmp_path_factory):
    """A folder with what the pages take their reader to have."""
    folder = tmp_path_factory.mktemp("given")
    for name in HUB_MODELS:
        config = shutil.copytree(rambler / "models/sft", folder / name) / "config.json"
        config.write_text(config.read_text().replace('embeddings": 512', 'embeddings": 4096'))
        config.with_name("tersely.json").unlink()
    problems = [{"problem": text, "answer": a + b} for text, a, b in sums(100)]
    traces = [row | {"response": f"Let me add.\nAnswer: {row['answer']}"} for row in problems]
    tries = [{"problem": "1 2 3 4 5 -> 15", "task": "game-of-x", "response": f"1+2+3+4{s}5"} for s in "+*"]
    for name, rows in {
        "problems.jsonl": problems,
        "log.jsonl": traces,
        "traces.jsonl": traces,
        "responses.jsonl": tries,
        "cd4.jsonl": [{"input": "10,20,30,21,39"}],
    }.items():
        write_rows(folder / name, rows)
    (folder / "gsm8k.json").write_text('[{"problem": "1 + 1?", "steps": ["It is 3."], "label": 0}]')
    parted = [{"Body": "Add.", "Question": row["problem"], "Answer": row["answer"]} for row in problems]
    (folder / "SVAMP.json").write_text(json.dumps(parted))
    for name in ("examples", "benchmarks"):
        (folder / name).symlink_to(ROOT / name)
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        for recipe in ("quickstart", "countdown-4"):
            tersely("train", recipe, "--out", folder / "runs" / recipe)
    return folder


class Reader:
    """Follows one page. Every server that it names is a mock, or one that the page started."""

    def __init__(self, mock, stack):
        self.mock, self.stack, self.served = mock, stack, None

    def sh(self, block):
        for line in filter(None, map(str.strip, re.split(r"\n|&&", block.replace("\\\n", "")))):
            program, *args = shlex.split(line, comments=True)
            if program in ("torchrun", "accelerate"):  # the launchers have tests of their own
                program, *args = args[args.index("-m") + 1 :]
            getattr(self, program)(*args)

    def code(self, block):
        exec(URL.sub(str(self.served), block), {})

    def toml(self, block):
        Path("recipe.toml").write_text(block)

    def pip(self, *args):
        """CI installs the project in this way, so here the names are only checked."""
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\[(\w+)\]", args[-1])) <= set(extras) and (ROOT / args[2]).exists()

    def pytest(self):
        assert "\npytest\n" in (ROOT / ".ci/run").read_text()

    def python(self, *args):
        Path(args[-1]).unlink(missing_ok=True)  # each script's last argument is the file that it makes
        subprocess.run([sys.executable, *args], check=True)

    def tersely(self, command, *args):
        server = self.mock(lambda body: "Wrong at step 1. Answer: 4")
        if "--served-model" in args:
            server.models = [args[args.index("--served-model") + 1]]
        args = [URL.sub(server.url, arg) for arg in args]
        if command == "serve":
            self.served = self.stack.enter_context(serving(*args)).base_url
        elif command == "eval" and "--limit" in args:
            tersely(command, server.url if args[0] == "MODEL" else args[0], *args[1:], "--limit", 2)
        else:
            tersely(command, *args)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, given, mock, monkeypatch):
    shutil.copytree(given, ".", symlinks=True, dirs_exist_ok=True)
    shrink(monkeypatch)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "not-a-key")
    if page.name == "README.md":
        shutil.rmtree("runs")
    with ExitStack() as stack:
        reader = Reader(mock, stack)
        for language, block in BLOCK.findall(page.read_text()):
            getattr(reader, "code" if language == "python" else language)(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_prose_name_real_options_and_scripts(page):
    for command, rest in re.findall(r"`tersely ([a-z]+)([^`]*)`", page.read_text()):
        options = {name for parameter in COMMAND.commands[command].params for name in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= options
    for script, rest in re.findall(r"`python ([\w/]+\.py)([^`]*)`", page.read_text()):
        source = (ROOT / script).read_text()
        assert [option for option in re.findall(r"--[\w-]+", rest) if f'"{option}"' not in source] == []
