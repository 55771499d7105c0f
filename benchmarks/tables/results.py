"""Rewrite the docs' result tables and figures from run folders. docs/results.md says how to make those.

A table stands in a page after a line `<!-- table: NAME -->`, where NAME is a function below.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from figures import draw

from tersely.core.results import Comparison, Result, Sample, ScorerMetrics
from tersely.data.runs import Run
from tersely.evaluation.metrics import compare, relative_cut, summarise
from tersely.report.tables import share
from tersely.tasks import load_task
from tersely.training.rl.algorithms import ALGORITHMS

ROOT = Path(__file__).parents[2]
PUZZLES = {"game-of-x": "69.6%", "n-puzzle": "52.6%", "word-ladder": "49.5%"}  # with the paper's best cut
MODELS = {"cot-sft": "CoT-SFT", "aot-sft": "AoT-SFT", "aot-o3": "AoT-O3"}
SEEDS = ["quickstart", "quickstart-seed-1", "quickstart-seed-2"]

TRAINED = {  # rows of other runs in the strategy table, by its panel and their folder
    ("Quickstart", "latent"): {
        "internalised": "internalised model",
        "coconut": "Coconut model",
        "direct": "answer-only model",
        "more-cot": "longer-trained CoT model",
    },
    ("Quickstart", "self-correct"): {"corrections": "corrections model", "score": "SCoRe model"},
    ("Shortened 135M", "program"): {"base": "untrained model, program", "programs": "program model"},
    ("SmolLM2-360M", "smollm2-program"): {"program": "program", "program-repairs-0": "program, no repairs"},
}

Rows = Iterator[Sequence[object]]

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("runs", type=Path, nargs="?", default=Path("runs"))
RUNS = arguments.parse_args().runs
TABLES: dict[str, Callable[[], Rows]] = {}


def table(rows: Callable[[], Rows]) -> None:
    TABLES[rows.__name__] = rows


def last(run: str) -> Result:
    return Run(RUNS / run).summary().results[-1]


def models(run: str) -> dict[str, Result]:
    """The final model is AoT-O3, whatever its stage is called."""
    results = {result.name: result for result in Run(RUNS / run).summary().results} | {"aot-o3": last(run)}
    return {title: results[name] for name, title in MODELS.items() if name in results}


def samples(run: str, name: str | None = None) -> list[Sample]:
    return Run(RUNS / run).samples(name or last(run).name)


def against(run: str, baseline: str) -> Comparison:
    paired = compare("", samples(run), "", samples(run, baseline))
    assert paired
    return paired


def accuracy(result: Result) -> str:
    return share(result.accuracy, result.accuracy_ci)


def points(paired: Comparison) -> str:
    return share(paired.accuracy_gain, paired.accuracy_gain_ci).replace("%", "")


def optimal(each: Sequence[Sample]) -> np.ndarray:
    task = load_task(each[0].task)
    return np.array(
        [task.distance(p.start, p.goal) for p in map(task.read_problem, (s.problem for s in each))]
    )


def minutes(run: str) -> str:
    return f"{sum(stage.seconds for stage in Run(RUNS / run).summary().stages) / 60:.0f}"


@table
def quickstart() -> Rows:
    yield "Model", "Trained on", "Accuracy", "Steps"
    lessons = "solutions", "search traces", "those, then RL with a solver's lessons"
    for (title, r), lesson in zip(models("quickstart").items(), lessons, strict=True):
        yield title, lesson, f"{r.accuracy:.1%}", f"{r.mean_steps:.1f}"


@table
def headline() -> Rows:
    """The 8-puzzle is left out, since most of its test boards lie inside a training trace."""
    yield "Recipe", "AoT-SFT: accuracy, steps", "CoT-SFT", "AoT-O3"
    for run in ("game-of-x", "word-ladder"):
        results = map(models(run).get, ("AoT-SFT", "CoT-SFT", "AoT-O3"))
        yield f"`{run}`", *(f"{r.accuracy:.1%} in {r.mean_steps:.1f}" if r else "not run" for r in results)


@table
def puzzles() -> Rows:
    yield (
        "Recipe",
        "Model",
        "Problems",
        "Accuracy",
        "Steps",
        "Steps to optimal, if solved",
        "Solved within 1.5x",
    )
    for run in PUZZLES:
        for title, result in models(run).items():
            solved = [sample for sample in samples(run, result.name) if sample.status == "correct"]
            ratios = np.array([sample.steps for sample in solved]) / optimal(solved)
            figures = f"{result.mean_steps:.1f}", f"{ratios.mean():.2f}x", f"{(ratios <= 1.5).mean():.1%}"
            yield f"`{run}`", title, f"{result.problems:,}", accuracy(result), *figures


@table
def cuts() -> Rows:
    yield (
        "Recipe",
        "Points gained",
        "Steps cut, all problems",
        "The paper's best",
        "Excess steps, both solved",
        "Excess cut",
    )
    for run, paper in PUZZLES.items():
        pairs = zip(samples(run), samples(run, "aot-sft"), strict=True)
        new, old = zip(*(pair for pair in pairs if {s.status for s in pair} == {"correct"}), strict=True)
        after, before = (np.array([sample.steps for sample in each]) - optimal(each) for each in (new, old))
        paired, excess = against(run, "aot-sft"), f"{before.mean():.2f} to {after.mean():.2f}"
        cut = share(paired.step_cut, paired.step_cut_ci)
        yield f"`{run}`", points(paired), cut, paper, excess, share(*relative_cut(after, before))


@table
def unmet() -> Rows:
    yield "Recipe", "Test problems in no training trace", "Accuracy on them"
    for run in (name for name in PUZZLES if (RUNS / name / "unmet.json").exists()):
        ids = set(json.loads((RUNS / run / "unmet.json").read_text()))
        result = summarise("", [sample for sample in samples(run) if sample.id in ids])
        yield f"`{run}`", f"{result.problems} of {last(run).problems:,}", accuracy(result)


@table
def public() -> Rows:
    yield "Test set", "Problems", "Accuracy", "Steps", "Published"
    for run, (title, published) in {
        "game-of-x": ("Game of 24, ranks 901 to 1000", "74% GPT-4 with Tree of Thoughts; 76% diffusion, 85M"),
        "countdown-3": ("Countdown, 3 numbers", "94.1% autoregressive, 6M; 98.1% diffusion, 6M"),
        "countdown-4": (
            "Countdown, 4 numbers",
            "31.9% autoregressive, 6M; 54.2% Stream of Search, 250M; 91.5% diffusion, 85M",
        ),
        "n-puzzle": ("8-puzzles of 1 to 9 moves", "a sanity check only"),
    }.items():
        result = last(f"{run}-public")
        yield title, result.problems, accuracy(result), f"{result.mean_steps:.1f}", published


@table
def costs() -> Rows:
    yield "Recipe", "Minutes", "Supervised tokens", "Sampled tokens"
    for run in (*PUZZLES, "countdown-3", "countdown-4"):
        stages = Run(RUNS / run).summary().stages
        tokens = sum(s.supervised_tokens for s in stages), sum(s.sampled_tokens for s in stages)
        yield f"`{run}`", minutes(run), *(f"{count / 1e6:.1f}M" for count in tokens)


@table
def seeds() -> Rows:
    yield "Seed", "Model", "Accuracy", "Steps", "Steps if solved", "First try", "Recovers"
    for seed, run in enumerate(SEEDS):
        for title, r in models(run).items():
            steps = f"{r.mean_steps:.1f}", f"{r.mean_steps_solved:.1f}"
            yield seed, title, accuracy(r), *steps, f"{r.first_try:.1%}", f"{r.recovery:.0%}"


@table
def seeds_paired() -> Rows:
    yield "Seed", "Points above CoT-SFT", "Points above AoT-SFT", "Fewer steps than AoT-SFT"
    for seed, run in enumerate(SEEDS):
        sft = against(run, "aot-sft")
        yield seed, points(against(run, "cot-sft")), points(sft), share(sft.step_cut, sft.step_cut_ci)


def varied(heading: str, controls: dict[str, str], **above: Result) -> Rows:
    yield heading, "Accuracy", "Steps", "Steps if solved"
    rows = {title: last(f"study-{name}") for name, title in controls.items()}
    for title, result in (above | rows).items():
        yield title, accuracy(result), f"{result.mean_steps:.1f}", f"{result.mean_steps_solved or 0:.1f}"


@table
def controls() -> Rows:
    return varied(
        "Control",
        {
            "paper": "The paper's recipe: its SFT and RL sizes, values and greedy test",
            "more-sft": "AoT-SFT, trained on for as long as the AoT-O3 stage took",
            "dfs": "AoT-SFT on depth-first searches, not random traces",
            "best-first": "AoT-SFT on best-first searches",
            "restarts": "AoT-SFT on short `restarts` traces, most of which have no detour",
            "lessons-only": "The AoT-O3 stage with the solver's lessons alone",
            "retry": "CoT-SFT, retried until the verifier accepts, within the same 720 tokens",
        },
        **models("study"),
    )


@table
def rl_alone() -> Rows:
    values = {
        "kappa-0": "`kappa` 0",
        "alpha-0": "`alpha` 0",
        "monte-carlo": "Monte Carlo values",
        "summed": "values summed",
    }
    rloo = {"rloo": "`rloo`"} | {name: f"`rloo`, {title}" for name, title in values.items()}
    return varied(
        "RL with no lessons", rloo | {name.replace("++", "-pp"): f"`{name}`" for name in ALGORITHMS}
    )


@table
def lengths() -> Rows:
    return varied("Mean length", {f"length-{length}-validation": str(length) for length in (5, 10, 30, 60)})


def family(result: Result) -> str:
    """A strategy's name, with what its scorer is."""
    name, _, settings = str(result.strategy).partition(":")
    if result.guided:
        return name + " (guided)" * (name != "guided")
    if name == "adaptive" and "confidence=0.8" in settings:
        return "adaptive, confidence 0.8"
    if "scorer=" in settings:
        return f"{name}, learned scorer"
    return name + ", rules" * (name in ("retry", "tot-dfs", "tot-bfs", "best-first", "mcts"))


def strategy_panels() -> dict[str, dict[str, Result]]:
    folders = {"Quickstart": "cot-sft", "Shortened 135M": "shortened", "SmolLM2-360M": "smollm2"}
    panels = {title: {} for title in folders}
    for title, folder in folders.items():
        for result in Run(RUNS / "strategies" / folder).summary().results:
            panels[title].setdefault(family(result), result)
    panels["Quickstart"]["AoT-O3 model, single"] = last("strategies/aot-o3")
    for (title, folder), names in TRAINED.items():
        for result in Run(RUNS / "strategies" / folder).summary().results:
            panels[title] |= {names[result.name]: result} if result.name in names else {}
    return panels


@table
def strategies() -> Rows:
    yield "Model", "Strategy", "Accuracy", "Total tokens", "Written"
    for title, results in strategy_panels().items():
        for place, (name, r) in enumerate(
            sorted(results.items(), key=lambda each: each[1].mean_total_tokens)
        ):
            yield (
                "" if place else title,
                name,
                accuracy(r),
                f"{r.mean_total_tokens:.0f}",
                f"{r.mean_tokens:.0f}",
            )


@table
def revising() -> Rows:
    yield "Model", "First attempt right", "Wrong to right", "Right to wrong"
    for r in Run(RUNS / "strategies/self-correct").summary().results[1:]:
        shares = r.accuracy - r.wrong_to_right + r.right_to_wrong, r.wrong_to_right, r.right_to_wrong
        yield f"`{r.name}`", *(f"{each:.1%}" for each in shares)


@table
def scorers() -> Rows:
    yield "Scorer", "Responses of", "Vote", "Best-of-N", "Rank", "First wrong step, F1"
    for path in sorted((RUNS / "strategies/merits").glob("*.json")):
        metrics = ScorerMetrics.model_validate_json(path.read_text())
        shares = metrics.majority, metrics.best_of_n, metrics.rank, metrics.f1
        yield *reversed(path.stem.split("--")), *("" if each is None else f"{each:.1%}" for each in shares)


def markdown(marker: re.Match[str]) -> str:
    heading, *rows = TABLES[marker[1]]()
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (heading, *rows)]
    return "\n".join([f"<!-- table: {marker[1]} -->", lines[0], "|" + "---|" * len(heading), *lines[1:], ""])


for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
    text = re.sub(r"<!-- table: (\w+) -->\n(?:\|.*\n)*", markdown, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
draw({run: models(run) for run in ("quickstart", *PUZZLES)}, "steps", ROOT / "docs/results.svg")
draw(strategy_panels(), "total tokens", ROOT / "docs/strategies.svg", log=True)
