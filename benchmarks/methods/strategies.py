"""The strategy comparison in docs/strategies.md. It trains the scorers, evaluates, and resumes if stopped."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from problem_files import problem_file

import tersely
from tersely.cli import show
from tersely.core.results import Result, Summary
from tersely.data.runs import Run

SMOLLM2 = "HuggingFaceTB/SmolLM2-{}M-Instruct"
CONCISE = "math:instruction=Be concise."
SCORERS = {  # they sample about as many tokens
    "outcome": {"updates": 200, "batch": 48, "rollouts": 0},
    "process": {"updates": 80, "batch": 32, "rollouts": 2},
}


def word_problems(path: Path, *options: str) -> Path:
    if not path.exists():
        maker = Path(__file__).parents[2] / "examples/word_problems.py"
        subprocess.run([sys.executable, maker, path, *options], check=True)
    return path


def smollm2(out: Path) -> Summary:
    """SmolLM2-360M writes, and a copy of the 135M model learns to score it. Nothing here was tuned."""
    data, scorer = word_problems(out / "problems.jsonl", "--harder"), out / "smollm2-scorer"
    stage = {"teacher": SMOLLM2.format(360), "updates": 30, "batch": 12, "samples": 6, "learning_rate": 1e-4}
    changes = {f"stages.scorer.{key}": value for key, value in stage.items()} | {"problems.test": 1}
    tersely.train(
        "scorer", model=SMOLLM2.format(135), data=data, task=CONCISE, max_tokens=96, set=changes, out=scorer
    )
    learned = [f"{name}:scorer={scorer}" for name in ("best-of-n", "weighted", "retry")]
    return tersely.eval(
        SMOLLM2.format(360),
        task=CONCISE,
        data=problem_file(out / "test.jsonl", CONCISE, data, "test", 100),
        strategy=["self-consistency", "single", "adaptive", "adaptive:confidence=0.8", "weighted", *learned],
        max_tokens=96,
        out=out / "smollm2",
    )


def quickstart(out: Path, run: Path) -> Summary:
    """Strategies over the run's CoT-SFT model, each tuned on validation, beside its AoT-O3 model alone."""
    cot, spec = run / "models/cot-sft", Run(run).summary().task
    validation = problem_file(out / "validation.jsonl", spec, None, "validation", 300)
    scorers = {name: out / f"quickstart-{name}" for name in SCORERS}
    for name, stage in SCORERS.items():
        changes = {f"stages.scorer.{key}": value for key, value in stage.items()} | {"problems.test": 1}
        tersely.train(
            "scorer", model=cot, max_tokens=60, set=changes | {"problems.train": 24_000}, out=scorers[name]
        )

    def tune(name: str, specs: list[str], model: Path = cot) -> list[Result]:
        return tersely.eval(model, data=validation, strategy=specs, out=out / f"tuning-{name}").results

    def most_accurate(results: list[Result]) -> Result:
        return max(results, key=lambda result: result.accuracy)

    def cheapest(results: list[Result], accuracy: float) -> str:
        enough = [r for r in results if r.accuracy >= accuracy - 0.01] or [most_accurate(results)]
        return str(min(enough, key=lambda result: result.mean_total_tokens or 0).strategy)

    (ours,) = tune("aot-o3", ["single"], run)
    vote = most_accurate(tune("vote", [f"self-consistency:temperature={t}" for t in (0.1, 0.25, 0.5, 0.7)]))
    heat = str(vote.strategy).partition(":")[2]
    picks = [f"best-of-n:scorer={folder},temperature={t}" for folder in scorers.values() for t in (0.5, 0.7)]
    learned = str(most_accurate(tune("best-of-n", picks)).strategy)
    sizes = [
        f"proposals={p},expansions={e},temperature=0.5"
        for p, e in ((1, 12), (1, 20), (2, 6), (2, 12), (3, 8))
    ]
    searches = [f"{name}:{size}" for name in ("tot-dfs", "tot-bfs", "best-first", "mcts") for size in sizes]
    scored = [f"{each},scorer={scorers['process']}" for each in searches if "dfs" in each or "best" in each]
    stops = [
        f"adaptive:temperature={t},confidence={c},samples={n}"
        for t in (0.25, 0.5)
        for c in (0.8, 0.9)
        for n in (6, 8, 12, 16)
    ]
    retries = [f"retry:attempts={n},temperature=0.6" for n in (2, 3, 4, 5, 6)]
    chosen = [
        cheapest(tune("stops", stops), vote.accuracy),
        f"weighted:{heat}",
        learned,
        cheapest(tune("search-rules", searches), ours.accuracy),
        cheapest(tune("search-learned", scored + [f"beam:{size}" for size in sizes]), ours.accuracy),
        cheapest(
            tune("beam", [f"beam:proposals=2,width={w},temperature=0.5" for w in (1, 2, 3, 4)]), ours.accuracy
        ),
        cheapest(tune("retry", retries), ours.accuracy),
        cheapest(tune("retry-learned", [f"{r},scorer={scorers['outcome']}" for r in retries]), ours.accuracy),
        "guided:steps=12",
    ]
    tersely.eval(run, limit=1000, out=out / "aot-o3")
    return tersely.eval(
        cot, strategy=[str(vote.strategy), "single", *chosen], limit=1000, out=out / "cot-sft"
    )


def shortened(out: Path, run: Path) -> Summary:
    """Voting alone, on the held-out problems of the run in docs/shorten.md."""
    data = problem_file(out / "easy-test.jsonl", "math", Path(Run(run).config()["data"]), "test", 200)
    strategies = [
        "self-consistency:temperature=0.7",
        "single",
        "adaptive:temperature=0.7",
        "weighted:temperature=0.7",
    ]
    return tersely.eval(run, data=data, strategy=strategies, out=out / "shortened")


def programs(out: Path) -> Summary:
    """SmolLM2-360M asked for programs, and the 135M model trained to write them."""
    harder = word_problems(out / "problems.jsonl", "--harder")
    tersely.eval(
        SMOLLM2.format(360),
        task=CONCISE,
        data=problem_file(out / "test.jsonl", CONCISE, harder, "test", 100),
        strategy=["program", "program:repairs=0"],
        max_tokens=160,
        out=out / "smollm2-program",
    )
    easy = word_problems(out / "easy.jsonl")
    return tersely.train("program", model=SMOLLM2.format(135), data=easy, out=out / "program")


def learned(out: Path, run: Path) -> Summary:
    """The recipes that go on from the run's CoT-SFT model, with two controls as long as a latent stage."""
    cot, size = run / "models/cot-sft", {"updates": 2000, "batch": 96, "scratch_rate": 0.003}
    controls = {
        "stages.direct": {"kind": "latent", "ramp": 0, **size},
        "stages.more-cot": {"kind": "sft", "style": "cot", "traces": 96_000, **size},
    }
    tersely.train("latent", model=cot, set=controls, out=out / "latent")
    return tersely.train("self-correct", model=cot, out=out / "self-correct")


PARTS: dict[str, Callable[..., Summary]] = {
    part.__name__: part for part in (smollm2, programs, quickstart, shortened, learned)
}

if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("part", choices=PARTS)
    arguments.add_argument("run", type=Path, nargs="?", help="for the last three, the finished training run")
    arguments.add_argument("--out", type=Path, default=Path("runs/strategies"))
    options = arguments.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print(show.summary(PARTS[options.part](options.out, *filter(None, [options.run]))))
