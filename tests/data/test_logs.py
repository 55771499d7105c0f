import json
import random
import zipfile
from contextlib import suppress

import pytest

import tersely
from tersely import InputError
from tersely.core.trajectory import Turn
from tersely.data.entries import read_log
from tersely.data.rows import read_rows
from tersely.data.tables.columns import FIELD_OF

ASKED, THOUGHT, FINAL = "Twice 4?", "So the answer is 8.\n\nWait, let me check it.", "Answer: 8"
TAGGED = f"<think>\n{THOUGHT}\n</think>\n\n{FINAL}"
GIVEN = {"problem": ASKED, "answer": 8}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": ASKED}
REPLY = {"role": "assistant", "content": FINAL, "reasoning_content": THOUGHT}
COMPLETION = {"choices": [{"message": REPLY, "finish_reason": "length"}], "usage": {"completion_tokens": 30}}
CLAUDE = {
    "model": "claude-3-7-sonnet-20250219",
    "content": [{"type": "thinking", "thinking": THOUGHT, "signature": "x"}, {"type": "text", "text": FINAL}],
    "stop_reason": "max_tokens",
    "usage": {"input_tokens": 5, "output_tokens": 30},
}
GEMINI = {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, {"text": FINAL}]}
SPAN = {
    "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": ASKED}]}]),
    "gen_ai.output.messages": json.dumps(
        [
            {
                "role": "assistant",
                "parts": [{"type": "reasoning", "content": THOUGHT}, {"type": "text", "content": FINAL}],
                "finish_reason": "length",
            }
        ]
    ),
}
OTLP = [{"key": key, "value": {"stringValue": value}} for key, value in SPAN.items()]
OTLP.append({"key": "gen_ai.usage.output_tokens", "value": {"intValue": "30"}})
INSPECT = {
    "id": 1,
    "epoch": 1,
    "input": ASKED,
    "target": "8",
    "output": {
        "choices": [
            {
                "message": {
                    "role": "assistant",
                    "content": [
                        {"type": "reasoning", "reasoning": "attachment://k"},
                        {"type": "text", "text": FINAL},
                    ],
                },
                "stop_reason": "max_tokens",
            }
        ],
        "usage": {"output_tokens": 30},
    },
    "attachments": {"k": THOUGHT},
}
LM_EVAL = {"doc_id": 0, "doc": {"Question": ASKED}, "target": "8", "resps": [[TAGGED]], "filter": "strict"}

CUT_OFF_AND_COUNTED = {
    "chat": GIVEN | COMPLETION,
    "batch": {
        "answer": 8,
        "body": {"messages": [USER]},
        "response": {"status_code": 200, "body": COMPLETION},
    },
    "responses": GIVEN
    | {
        "status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"},
        "output": [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": THOUGHT}]},
            {"type": "message", "content": [{"type": "output_text", "text": FINAL}]},
        ],
        "usage": {"output_tokens": 30},
    },
    "anthropic": GIVEN | CLAUDE,
    "anthropic batch": GIVEN | {"custom_id": "a", "result": {"type": "succeeded", "message": CLAUDE}},
    "gemini": {
        "answer": 8,
        "request": {"contents": [{"parts": [{"text": ASKED}]}]},
        "response": {
            "candidates": [{"content": GEMINI, "finishReason": "MAX_TOKENS"}],
            "usageMetadata": {"candidatesTokenCount": 4, "thoughtsTokenCount": 26},
        },
    },
    "gemini in python": GIVEN
    | {
        "candidates": [{"content": GEMINI, "finish_reason": "MAX_TOKENS"}],
        "usage_metadata": {"candidates_token_count": 4, "thoughts_token_count": 26},
    },
    "otel": {"answer": 8, "attributes": SPAN | {"gen_ai.usage.output_tokens": 30}},
    "otlp": {
        "answer": 8,
        "resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": OTLP}, {"name": "db"}]}]}],
    },
    "ollama": GIVEN | {"response": FINAL, "thinking": THOUGHT, "done_reason": "length", "eval_count": 30},
    "ollama chat": GIVEN | {"message": REPLY, "done_reason": "length", "eval_count": 30},
    "inspect": INSPECT,
    "samples": GIVEN | {"outputs": [{"text": TAGGED, "finish_reason": "length", "tokens": 30}]},
}
UNCOUNTED = {
    "messages": {"answer": 8, "messages": [USER, REPLY]},
    "messages as text": {"answer": 8, "messages": json.dumps([USER, REPLY])},
    "parts": {
        "answer": 8,
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": ASKED}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]},
                    {"type": "text", "text": FINAL},
                ],
            },
        ],
    },
    "trl": {"answer": 8, "prompt": [USER], "completion": [REPLY]},
    "sharegpt": {
        "answer": 8,
        "conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": TAGGED}],
    },
    "chatml": {
        "answer": 8,
        "output": f"<|im_start|>user\n{ASKED}<|im_end|>\n<|im_start|>assistant\n{TAGGED}<|im_end|>",
    },
    "lm-eval": LM_EVAL,
    "lighteval": {
        "doc": {"query": ASKED, "choices": ["7", "8"], "gold_index": [1]},
        "model_response": {"text": [FINAL], "reasonings": [THOUGHT]},
    },
    "verl": {
        "input": f"user\n{ASKED}\nassistant\n<think>\n",
        "output": f"{THOUGHT}</think>{FINAL}",
        "gts": "8",
    },
    "openr1": GIVEN
    | {
        "generations": [TAGGED],
        "is_reasoning_complete": [True],
        "messages": [USER, {"role": "assistant", "content": "no"}],
    },
    "openthoughts": GIVEN
    | {
        "messages": [USER, {"role": "assistant", "content": "The reference."}],
        "conversations": [
            {"from": "user", "value": ASKED},
            {
                "from": "assistant",
                "value": f"<|begin_of_thought|>{THOUGHT}<|end_of_thought|>"
                f"<|begin_of_solution|>{FINAL}<|end_of_solution|>",
            },
        ],
    },
}


def seen(source):
    (row,) = read_rows(source, None, needs=["response", "answer"])
    return (
        row.problem.start,
        row.answer,
        row.response,
        row.trajectory.finish_reason,
        row.trajectory.usage.completion_tokens,
    )


@pytest.mark.parametrize("name", CUT_OFF_AND_COUNTED)
def test_a_format_gives_its_thinking_its_count_and_its_cut_off(name, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(CUT_OFF_AND_COUNTED[name]))
    assert seen(path) == (ASKED, "8", TAGGED, "length", 30)


@pytest.mark.parametrize("name", UNCOUNTED)
def test_a_format_gives_its_thinking(name, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(UNCOUNTED[name], indent=1))
    assert seen(path) == (ASKED, "8", TAGGED, "stop", None)


def test_inspects_two_kinds_of_file(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"samples": [INSPECT], "reductions": [{"scorer": "x"}]}))
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", "{}")
        archive.writestr("samples/1_epoch_1.json", json.dumps(INSPECT))
    assert seen(tmp_path / "a.json") == seen(tmp_path / "a.eval") == seen([INSPECT])


def test_lm_evals_filters_are_one_trace_and_its_repeats_are_many():
    assert len(read_rows([LM_EVAL, LM_EVAL | {"filter": "flexible"}], None)) == 1
    assert len(read_rows([LM_EVAL | {"resps": [["8", "8"]]}], None)) == 2
    with pytest.raises(InputError, match="log-likelihood"):
        tersely.grade([LM_EVAL | {"resps": [[["-1.5", "False"]]]}])


def test_a_chat_keeps_its_turns_and_its_last_reply_is_graded(tmp_path):
    doubt = [{"role": "user", "content": "Sure?"}, {"role": "assistant", "content": "Answer: 9"}]
    record = {"answer": 8, "messages": [SYSTEM, USER, REPLY, *doubt]}
    (row,) = read_rows([record], None)
    assert [turn.message() for turn in row.problem.history] == [SYSTEM, USER, REPLY]
    assert row.problem.start == "Sure?" and tersely.grade([record]).counts == {"wrong": 1}
    tersely.audit([record], out=tmp_path)
    assert read_rows(tmp_path / "problems.jsonl", None)[0].problem == row.problem


@pytest.mark.parametrize(
    "record",
    [{"prompt": [SYSTEM, USER]}, GIVEN | {"system": "Be brief."}, GIVEN | {"messages": [SYSTEM, USER]}],
)
def test_a_system_prompt_stays_one(record):
    (row,) = read_rows([record], None)
    assert (row.problem.history, row.problem.start) == ((Turn.of("system", "Be brief."),), ASKED)


def test_a_tools_result_is_not_the_question():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "times", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "8"}]}
    assert seen([{"answer": 8, "messages": [USER, call, result, REPLY]}])[:3] == (ASKED, "8", TAGGED)


def test_an_earlier_reply_is_not_graded_as_the_answer_to_a_later_question():
    with pytest.raises(InputError, match="does not end with a reply"):
        tersely.grade([{"answer": 8, "messages": [USER, REPLY, USER]}])


def test_preference_pairs_of_messages():
    record = {"chosen": [USER, REPLY], "rejected": [USER, {"role": "assistant", "content": "9"}]}
    (row,) = read_rows([record], None, needs=["chosen", "rejected"])
    assert (row.problem.start, row.response, row.rejected) == (ASKED, TAGGED, "9")


def test_no_thinking_is_thrown_away():
    both = REPLY | {"content": "More thought.</think>8"}
    response = seen([GIVEN | {"messages": [USER, both]}])[2]
    assert THOUGHT in response and "More thought." in response
    (found,) = tersely.audit([GIVEN | {"response": "word " * 70 + "<think> more</think>8"}]).rows
    assert found.reasoning_tokens > 100


def test_a_judges_reply_is_not_the_response():
    assert seen([GIVEN | {"response": "Nine.", "judge": COMPLETION}])[2] == "Nine."


def test_thinking_that_the_prompt_opened_must_be_closed():
    assert tersely.grade([UNCOUNTED["verl"] | {"output": "It is 8"}]).counts == {"truncated": 1}


def test_reasoning_that_is_left_out_of_the_completion_count():
    usage = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 708}
    assert seen([GIVEN | COMPLETION | {"usage": usage}])[4] == 703


def chat_reply(usage=None, **message):
    return {"choices": [{"message": REPLY | message}], "usage": usage or {"completion_tokens": 400}}


@pytest.mark.parametrize(
    "reply",
    [
        chat_reply(reasoning_details=[{"type": "reasoning.summary", "summary": THOUGHT}]),
        chat_reply({"completion_tokens": 4000, "completion_tokens_details": {"reasoning_tokens": 3990}}),
        CLAUDE | {"model": "claude-opus-4-1", "stop_reason": "end_turn", "usage": {"output_tokens": 400}},
        {"candidates": [{"content": GEMINI}], "usageMetadata": {"candidatesTokenCount": 400}},
        {
            "output": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
                {"type": "message", "content": [{"type": "output_text", "text": FINAL}]},
            ],
            "usage": {"output_tokens": 400},
        },
    ],
)
def test_a_summary_has_a_length_but_no_waste(reply):
    found = tersely.audit([GIVEN | reply], export=True)
    assert (found.accuracy, found.wasted_share, found.rows[0].flags) == (1, None, [])
    assert found.rows[0].reasoning_tokens > 390 and not any(found.exported.values())


def test_batch_rows_pair_by_their_custom_id():
    def batch(name, order):
        body = {"body": chat_reply()}
        return [
            {"id": f"batch_req_{name}{n}", "custom_id": f"q{n}", "answer": 8, "response": body} for n in order
        ]

    assert tersely.audit(batch("a", [1, 2, 3]), batch("b", [3, 1])).comparisons[0].problems == 2


@pytest.mark.parametrize(
    "failure",
    [
        {"response": {"status_code": 429, "body": {"error": {}}}},
        {"result": {"type": "expired"}},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {"object": "response", "status": "failed", "output": []},
    ],
)
def test_a_failed_request_is_an_error(failure):
    assert tersely.grade([GIVEN | failure]).counts == {"error": 1}


def test_a_batchs_replies_are_joined_with_its_requests(tmp_path):
    (tmp_path / "done.jsonl").write_text(json.dumps({"custom_id": "q", "response": {"body": COMPLETION}}))
    (tmp_path / "sent.jsonl").write_text(
        json.dumps({"custom_id": "q", "body": {"messages": [USER]}, "answer": 8})
    )
    assert seen(tmp_path) == (ASKED, "8", TAGGED, "length", 30)


def test_a_damaged_record_is_named():
    with pytest.raises(InputError, match="row 1: it is a damaged openai_chat record"):
        tersely.grade([GIVEN | {"choices": [{"message": "8"}]}])


def damaged(value, rng):
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice(
            [None, 7, 1e99, "", "x", "[{", True, [], {}, [None], [[1]], [{}], {"a": {}}, [USER]]
        )
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    changed = value.copy()
    changed[key] = damaged(value[key], rng)
    return changed


def test_no_damage_gives_a_traceback():
    rng, flat = random.Random(0), GIVEN | dict.fromkeys(FIELD_OF, "1") | {"usage": {}, "a": 1, "b": 2}
    flats = [GIVEN | {"response": FINAL, name: flat[name]} for name in flat]
    for record in [*CUT_OFF_AND_COUNTED.values(), *UNCOUNTED.values(), *flats]:
        for _ in range(150):
            with suppress(InputError):
                list(read_log([damaged(record, rng)], None, {}, [].append))
