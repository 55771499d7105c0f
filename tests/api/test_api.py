from importlib import import_module

import pytest

import tersely
from tersely.api.recipe_files import BUILT_IN, load_recipe
from tersely.data.runs import Run
from tersely.tasks import draw_problems
from tersely.training.datasets import load_datasets


def test_eval_solve_and_grade_agree_with_training(tiny_run):
    trained, samples = Run(tiny_run).summary().results[-1], Run(tiny_run).samples("aot-o3")
    for options in ({"limit": 40}, {"data": tiny_run / "samples/aot-o3.jsonl", "task": "game-of-x"}):
        (result,) = tersely.eval(tiny_run, **options).results
        assert (
            result.model_copy(update={"name": "aot-o3", "strategy": None, "seconds_per_solved": None})
            == trained
        )
    grades = tersely.grade(tiny_run / "samples/aot-o3.jsonl")
    assert (grades.accuracy, grades.mean_steps) == (trained.accuracy, trained.mean_steps)
    solved = next(sample for sample in samples if sample.status == "correct")
    solution = tersely.solve(tiny_run, solved.problem)
    assert (solution.response, solution.answer, solution.tokens) == (
        solved.response,
        solved.extracted,
        solved.tokens,
    )


def test_retrying_is_charged_for_every_attempt(tiny_run, tmp_path):
    summary = tersely.eval(
        tiny_run / "models/cot-sft", strategy=["single", "retry:attempts=4"], limit=40, out=tmp_path
    )
    assert summary.comparisons[0].accuracy_gain > 0
    for once, retried in zip(
        Run(tmp_path).samples("single"), Run(tmp_path).samples("retry-attempts-4"), strict=True
    ):
        if once.status == "correct":
            assert retried == once
        else:
            assert retried.tokens > once.tokens and retried.steps > once.steps
    assert (tmp_path / "report.html").exists()


def test_several_samples_differ(tiny_run):
    (result,) = tersely.eval(tiny_run / "models/cot-sft", samples=4, limit=30).results
    assert result.pass_at_k[4] > result.pass_at_k[1]


def test_a_problem_unlike_the_training_ones_is_flagged(tiny_run, capsys):
    tersely.solve(tiny_run, "4 9 10 13 -> 24")
    assert "3 numbers from 1 to 7" in capsys.readouterr().err


@pytest.mark.parametrize(
    "task", ["n-puzzle:min_depth=5,max_depth=9", "word-ladder:letters=3,max_depth=3", "blocksworld:blocks=5"]
)
def test_training_on_a_file_of_another_tasks_problems(tiny_recipe, tmp_path, task):
    made = [
        trace.problem
        for split, count in (("train", 20), ("validation", 3), ("test", 4))
        for trace in tersely.traces(task, count=count, split=split, style="cot")
    ]
    (tmp_path / "problems.csv").write_text("\n".join(["Question", *made, *made]))
    brief = {f"stages.{name}.updates": 2 for name in ("rules", "aot-sft", "aot-o3")} | {"task": task}
    summary = tersely.train(
        tiny_recipe, data=tmp_path / "problems.csv", set=brief, max_tokens=200, out=tmp_path / "run"
    )
    assert [sample.problem for sample in Run(tmp_path / "run").samples("aot-o3")] == made[-4:]
    assert [result.name for result in summary.results] == ["cot-sft", "aot-sft", "aot-o3"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_recipes_are_valid(name):
    own = {
        "shorten": "aot-o3",
        "scorer": "scorer",
        "program": "programs",
        "latent": "coconut",
        "self-correct": "score",
    }
    given = {"model": "a/model"} | ({"task": "game-of-x"} if name == "latent" else {})
    recipe, task = load_recipe(name, given if name in own else {})
    assert own.get(name, "aot-o3") in recipe.stages
    if name.startswith("paper"):
        assert recipe.stages["aot-o3"].loss.kl == 0.1 and (task.name in name or task.name == "game-of-x")
        assert len(draw_problems(task, "test", 2)) == 2


def test_traces_fill_a_new_file_only(tmp_path):
    path = tmp_path / "traces.parquet"
    made = tersely.traces("countdown", count=30, style="dfs", max_steps=60, out=path)
    assert len({trace.problem for trace in made}) == 30
    assert tersely.grade(path).counts == {"correct": 30}
    with pytest.raises(tersely.InputError, match="already exists"):
        tersely.traces("countdown", out=path)


def test_an_answer_that_needs_a_forbidden_fraction_is_wrong(tmp_path):
    (path := tmp_path / "answers.csv").write_text("problem,response\n3 3 8 8 -> 24,8/(3-8/3)\n")
    assert tersely.grade(path, task="game-of-x").counts == {"correct": 1}
    assert tersely.grade(path, task="countdown").rows[0].reason == "8 / 3 is not a whole number"


def test_excluded_problems_are_not_trained_on(tiny_recipe, tmp_path):
    recipe, task = load_recipe(str(tiny_recipe), {})
    before = load_datasets(recipe, task, {}).splits
    barred = [" ".join(map(str, p.start[::-1])) + f" -> {p.goal[0]}" for p in before["train"][:50]]
    (path := tmp_path / "barred.csv").write_text("\n".join(["problem", *barred]))
    after = load_datasets(*load_recipe(str(tiny_recipe), {"exclude": str(path)}), {}).splits
    assert after == before | {"train": before["train"][50:]}


def test_the_functions_outlive_importing_the_packages_of_their_names():
    import_module("tersely.audit.waste"), import_module("tersely.report.tables")
    assert callable(tersely.audit) and callable(tersely.report)


@pytest.mark.parametrize("command", [tersely.train, tersely.eval, tersely.serve])
def test_a_misspelt_option_is_refused(command, tiny_run):
    with pytest.raises(TypeError, match="did you mean 'top_p'"):
        command(tiny_run, top_pp=0.5)
