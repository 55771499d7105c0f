import runpy

import pytest
from pyarrow import parquet

import tersely
from tersely.data.runs import Run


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
