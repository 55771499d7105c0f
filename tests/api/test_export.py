import runpy

import pytest
from pyarrow import parquet

import tersely
from tersely.data.runs import Run
from tersely.training.exported import Scorer


def test_trl_trains_on_the_export(rambler, sums_file, tmp_path):
    from datasets import load_dataset
    from trl import RLOOConfig, RLOOTrainer

    out = tersely.export("trl", data=sums_file, out=tmp_path / "export", max_tokens=40)
    reward = runpy.run_path(out / "reward.py")["reward"]
    data = load_dataset("parquet", data_files=str(out / "train.parquet"), split="train", cache_dir=tmp_path)
    settings = {
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 1,
    }
    config = RLOOConfig(
        tmp_path,
        num_generations=4,
        max_completion_length=40,
        max_steps=2,
        generation_kwargs={"eos_token_id": 1},
        **settings,
    )
    trainer = RLOOTrainer(str(Run(rambler).model_path("sft")), reward, config, data)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert -1 < logged["reward"] < 1 and logged["grad_norm"] > 0


def test_the_verl_export_scores_responses_and_reads_back(tmp_path):
    out = tersely.export("verl", task="countdown:numbers=2,high=30", out=tmp_path / "export")
    score = runpy.run_path(out / "reward.py")["compute_score"]
    row = parquet.read_table(out / "test.parquet").to_pylist()[0]
    assert (
        row["prompt"][0]["content"].endswith(row["extra_info"]["problem"])
        and row["reward_model"]["style"] == "rule"
    )
    given = {"data_source": row["data_source"], "ground_truth": "", "extra_info": {"problem": "3 4 -> 12"}}
    assert [score(solution_str=text, **given) for text in ("4 * 3 = 12\n", "4 + 3 = 12\n")] == pytest.approx(
        [0.98, -1]
    )
    with pytest.raises(tersely.InputError, match="already exists"):
        tersely.export("verl", task="countdown", out=out)


CHAT = [{"role": "user", "content": "6 * 7?"}]


def trl_scores(scorer, messages, problem="6 * 7?"):
    rows = len(messages)
    completions = [[{"role": "assistant", **message}] for message in messages]
    return scorer.trl(completions, [[0] * 9] * rows, [problem] * rows, ["42"] * rows, [CHAT] * rows)


@pytest.mark.parametrize("field", ["reasoning_content", "thinking"])
def test_trl_charges_for_thinking_that_it_moved(field):
    direct, wandering = "4 * 3 = 12\n", "4 + 3 = 7\n4 - 3 = 1\n4 * 3 = 12\n"
    messages = [{field: thinking, "content": "Answer: 4 * 3"} for thinking in (direct, wandering)]
    short, long, unclosed = trl_scores(Scorer("countdown", 100), [*messages, {field: direct}], "3 4 -> 12")
    assert short > long > unclosed == -1


def test_trl_asks_the_trainers_template_whether_it_opens_the_thinking(rambler, tmp_path):
    from datasets import Dataset
    from trl import RLOOConfig, RLOOTrainer

    config = RLOOConfig(tmp_path, use_cpu=True, bf16=False, report_to="none")
    scorer, data = Scorer("math", 100), Dataset.from_list([{"prompt": CHAT}])
    trainer = RLOOTrainer(str(Run(rambler).model_path("sft")), scorer.trl, config, data)
    tokenizer = trainer.processing_class
    ids = [tokenizer.encode(text) for text in ("That makes 42<eos>", "That makes 42</think>42<eos>")]
    given = {"completions": ["That makes 42"] * 2, "problem": ["6 * 7?"] * 2, "answer": ["42"] * 2}
    for ending, paid in (("<think>\n", [False, True]), ("", [True, True])):
        tokenizer.chat_template = "{{ messages[0].content }}" + ending
        scores = scorer.trl(completion_ids=ids, prompts=[CHAT] * 2, log_metric=trainer._log_metric, **given)
        assert [score > 0 for score in scores] == paid


def test_responses_show_that_the_prompt_opens_the_thinking():
    closed, unclosed = "That makes 42</think>42", "That makes 42"
    first, second = trl_scores(Scorer("math", 100), [{"content": unclosed}, {"content": closed}])
    assert first == -1 < 0 < second

    def verl_scores(responses, **settings):
        scorer = Scorer("math", 100, **settings)
        return [scorer.verl("", response, "42", {"problem": "6 * 7?"}) for response in responses]

    assert verl_scores([closed, unclosed])[-1] == verl_scores([unclosed], opened=True)[0] == -1
    assert verl_scores([f"<think>{closed}", unclosed])[-1] > 0
    assert verl_scores([unclosed] * 30 + [closed, unclosed])[-1] > 0
