"""A user's own model and data, from the preflight to the report."""

import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import tersely
from tersely.data.runs import Run
from tersely.inference.sequence import SequenceState
from tersely.training import preflight

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def train(rambler, sums_file, tmp_path):
    def run(stages, top="", **options):
        (recipe := tmp_path / "recipe.toml").write_text(
            f"max_tokens = 64\ntemperatures = [1.0]\n{top}\n{stages}"
        )
        tersely.train(recipe, **{"model": rambler, "data": sums_file, "out": tmp_path / "run"} | options)
        return Run(tmp_path / "run")

    return run


def test_shorten_keeps_accuracy_in_fewer_tokens(shortened):
    summary = Run(shortened).summary()
    base, _, cap, final = summary.results
    assert [result.name for result in summary.results] == ["base", "concise", "cap", "aot-o3"]
    assert base.accuracy > 0.8 and final.accuracy >= base.accuracy - 0.05 and final.truncated < 0.05
    assert summary.unit == "tokens" and summary.comparisons[0].token_cut > 0.2
    assert cap.truncated == 0 and "Change in tokens" in (shortened / "report.html").read_text()


def test_plain_transformers_loads_the_result_and_writes_the_same(shortened):
    folder, problem = shortened / "models/aot-o3", "Sum 7 : 2 + 3"
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": problem}], add_generation_prompt=True, return_tensors="pt"
    )
    ids = network.generate(**prompt, do_sample=False, max_new_tokens=40)[0, prompt["input_ids"].shape[1] :]
    solution = tersely.solve(shortened, problem, temperature=0)
    # The template opens the tag, and the end is the template's, not the tokenizer's.
    assert "<think>\n" + tokenizer.decode(ids) == solution.response + "<turn>"
    assert (solution.status, solution.answer) == ("ungraded", "5")


def test_a_cap_closes_the_thinking_and_a_retry_is_refused(rambler, sums_file, tmp_path):
    tersely.eval(rambler, data=sums_file, strategy="cap:tokens=2,answer_tokens=3", limit=5, out=tmp_path)
    for sample in Run(tmp_path).samples("cap-tokens-2-answer-tokens-3"):
        assert "</think>\n\nFinal answer:" in sample.response and sample.tokens <= 5
    with pytest.raises(tersely.InputError, match="retry needs rules"):
        tersely.eval(rambler, data=sums_file, strategy="retry", limit=5)


def test_the_preflight_stops_at_problems_that_are_too_hard(rambler, sums_file, tmp_path):
    (hard := tmp_path / "hard.jsonl").write_text(sums_file.read_text().replace('"answer": ', '"answer": 99'))
    with pytest.raises(tersely.InputError, match=r"solved 0 of 24 problems.*easier problems"):
        tersely.train("shorten", model=rambler, data=hard, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_preflight_sets_the_limit_and_turns_to_lora(train, monkeypatch, capsys):
    monkeypatch.setattr(preflight, "USABLE", 0)
    run = train(
        "[stages.a]\nkind = 'star'\nupdates = 2",
        "preflight = true\nlora = 'auto'",
        set={"max_tokens": "auto"},
    )
    assert run.preflight().lora == 16 and run.summary().results[0].truncated < 0.05
    assert "With LoRA of rank 16, expect about" in capsys.readouterr().err


def test_the_preflight_samples_no_token_twice(train, monkeypatch):
    written, sample, extend, inside = [], preflight.sample_episodes, SequenceState.extend, {}

    def counted(*args, **settings):
        monkeypatch.setattr(
            SequenceState, "extend", lambda s, ids, p: written.extend(ids) or extend(s, ids, p)
        )
        inside["episodes"] = sample(*args, **settings)
        monkeypatch.setattr(SequenceState, "extend", extend)
        return inside["episodes"]

    monkeypatch.setattr(preflight, "sample_episodes", counted)
    monkeypatch.setattr(
        "tersely.inference.local.batch_limits", lambda *_: (96, 400)
    )  # so that some must wait
    train(
        "[stages.a]\nkind = 'star'\nupdates = 1\nchecks = 0", "preflight = true", set={"max_tokens": "auto"}
    )
    assert len(written) == sum(episode.length for episode in inside["episodes"]) > 0


def test_a_bad_row_is_named_before_the_model_loads(sums_file, tmp_path):
    (bad := tmp_path / "bad.jsonl").write_text(sums_file.read_text() + '{"question": "2 + 2", "answer": ""}')
    with pytest.raises(tersely.InputError, match=r"bad\.jsonl, line 701: it has no gold answer"):
        tersely.train("shorten", model="no/such-model", data=bad)


def test_rl_after_an_sft_lora_starts_with_no_kl(train, rambler):
    sft = f"[stages.a]\nkind = 'sft'\nfile = '{rambler.parent}/traces.jsonl'\n"
    sft += "updates = 5\nlearning_rate = 1e-3\nchecks = 0\n"
    run = train(
        sft + "[stages.b]\nkind = 'rl'\nstart = 'a'\nupdates = 3\nlearning_rate = 1e-3\nchecks = 0",
        "lora = 4",
    )
    kls = [row["kl"] for row in run.metrics() if row["stage"] == "b"]
    assert abs(kls[0]) < 1e-6 < 1e-4 < abs(kls[-1])
    assert {path.name for path in run.model_path("b").iterdir()} == {
        path.name for path in Run(rambler).model_path("sft").iterdir()
    } | {"adapter"}


def test_a_run_that_trades_accuracy_away_stops_and_hands_back_a_sound_model(train, tmp_path, capsys):
    (own := tmp_path / "own.py").write_text("def wrong(correct, **_):\n    return -9 * correct")
    run = train(
        f"[stages.a]\nkind = 'rl'\nupdates = 80\nlearning_rate = 3e-3\nkl = 0\nreward = '{own}:wrong'"
    )
    assert "accuracy is being traded away" in capsys.readouterr().err
    assert run.metrics()[-1]["update"] < 80 and run.summary().results[0].accuracy > 0.8
    with pytest.raises(tersely.InputError, match="names code; if you trust it"):
        tersely.train(run.path / "config.toml", out=run.path)


def test_pairs_from_a_file_and_a_teacher_both_shorten(train, shortened, rambler, sums_file, tmp_path, capsys):
    rows = map(json.loads, sums_file.read_text().splitlines())
    pairs = [
        {"prompt": row["question"]}
        | {
            side: f"hm{' wait' * n}\n</think>\n\nAnswer: {row['answer']}"
            for side, n in (("chosen", 1), ("rejected", 9))
        }
        for row in rows
    ]
    (path := tmp_path / "pairs.json").write_text(json.dumps(pairs))
    common = "updates = 20\nlearning_rate = 5e-4\nchecks = 0\n"
    stages = f"[stages.dpo]\nkind = 'dpo'\nfile = '{path}'\n{common}"
    stages += f"[stages.taught]\nkind = 'star'\nstart = 'base'\nteacher = '{shortened}'\n{common}"
    base, *trained = train(stages, "baselines = ['base']").summary().results
    assert [result.mean_tokens < 0.8 * base.mean_tokens for result in trained] == [True, True]
    assert "are of held-out problems" in capsys.readouterr().err


def test_metrics_reach_tensorboard_and_wandb(train, monkeypatch, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for key, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{key}", str(value))
    run = train("[stages.a]\nkind = 'rl'\nupdates = 2\nchecks = 0", "log = ['tensorboard', 'wandb']")
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("a/entropy")
    assert [event.value for event in logged] == pytest.approx([row["entropy"] for row in run.metrics()])
    assert b"a/entropy" in next(run.path.glob("wandb/offline-*/*.wandb")).read_bytes()


def test_a_users_task_runs_only_when_they_name_it(rambler, tmp_path):
    task, folder = (
        f"{EXAMPLES}/own_task.py:Anagram",
        shutil.copytree(Run(rambler).model_path("sft"), tmp_path / "model"),
    )
    (folder / "tersely.json").write_text(json.dumps({"task": task, "max_tokens": 8}))
    assert tersely.eval(folder, task=task, limit=3).results[0].problems == 3
    (data := tmp_path / "rows.jsonl").write_text(
        json.dumps({"problem": "?", "answer": "a", "response": "A!", "task": task})
    )
    assert tersely.grade(data, task=task).counts == {"correct": 1}
    for refused in (lambda: tersely.eval(folder), lambda: tersely.grade(data)):
        with pytest.raises(tersely.InputError, match="is Python code; if you trust it"):
            refused()


def test_a_models_own_code_runs_only_when_asked_for(rambler, tmp_path, cli):
    folder, mark = shutil.copytree(Run(rambler).model_path("sft"), tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w')\n"
        "class C(transformers.Qwen3Config):\n    model_type = 'own'\n"
        "class M(transformers.Qwen3ForCausalLM):\n    config_class = C\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(tersely.InputError, match="--trust-remote-code"):
        tersely.solve(folder, "Sum 1 : 1 + 2")
    assert not mark.exists()
    prelude = f"import os; os.environ['HF_MODULES_CACHE'] = {str(tmp_path)!r}"
    assert "Answer: 3" in cli("solve", folder, "Sum 1 : 1 + 2", "--trust-remote-code", prelude=prelude).stdout
