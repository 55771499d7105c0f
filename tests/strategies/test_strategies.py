import gc
import itertools
import json
import random
from pathlib import Path

import pytest
from mocks import lead, script
from scipy.stats import beta

import tersely
from tersely.core.records import Problem
from tersely.data.runs import Run
from tersely.inference.context import SolverContext
from tersely.strategies import STRATEGIES, Strategy
from tersely.strategies.voting import lead_is_real
from tersely.tasks import load_task
from tersely.tasks.votes import Poll

QUESTION = "What is 2 + 2?"
SEARCHES = ["tot-bfs", "tot-dfs", "best-first", "mcts"]
ON_TEXT = [name + ":scorer=judge" * (name == "retry") for name in STRATEGIES if name != "random-legal"]


def in_turn(*texts):
    answers = itertools.cycle(texts)
    return lambda body: next(answers)


def prompt(body):
    return [message for message in body["messages"] if message["role"] == "user"][-1]["content"]


def guesser(body):
    """It dithers and guesses; as a judge it guesses too."""
    rng = random.Random(f"{body['seed']} {lead(body)}")
    if "Is every step" in prompt(body):
        return rng.choice(["Correct", "Wrong at step 1: no."])
    return "let me see\n" * rng.randint(0, 2) + f"Answer: {rng.randint(3, 4)}"


def test_no_strategy_can_see_the_gold_answer(mock, tmp_path, monkeypatch):
    """Nothing that a job refers to holds it, and with another one every call and response is the same."""
    answer, runs = Strategy.answer, []

    async def watched(self, job):
        reply = await answer(self, job)
        reachable, seen = [job.problem, job.task, self, *vars(job).values()], set()
        for each in reachable:
            assert not (isinstance(each, Problem) and each.goal)
            if (
                id(each) not in seen
                and type(each).__module__.startswith(("tersely", "builtins"))
                and not callable(each)
            ):
                seen.add(id(each))
                reachable += [] if isinstance(each, type(gc)) else gc.get_referents(each)
        return reply

    monkeypatch.setattr(Strategy, "answer", watched)
    for gold in (3, 4):
        (data := tmp_path / f"{gold}.jsonl").write_text(json.dumps({"problem": QUESTION, "answer": gold}))
        server, run = mock(guesser, logprob=lambda message: -1), Run(tmp_path / str(gold))
        specs = [spec for spec in ON_TEXT if spec != "first-to-finish"]
        results = tersely.eval(
            server.url, data=data, strategy=[*specs, "first-to-finish"], out=run.path
        ).results
        calls = {json.dumps(body) for body in server.bodies}
        runs.append((calls, [run.samples(result.name)[0].response for result in results[:-1]]))
    assert runs[0] == runs[1] and len(runs[0][1]) == len(STRATEGIES) - 2
    assert "gold" not in SolverContext.__dataclass_fields__


@pytest.mark.parametrize("budget", [1, 9, 40])
def test_every_strategy_keeps_to_its_budget(rambler, sums_file, budget):
    summary = tersely.eval(rambler, data=sums_file, strategy=ON_TEXT, limit=3, budget=budget, out="run")
    spent = [sample.tokens for result in summary.results for sample in Run(Path("run")).samples(result.name)]
    assert min(spent) > 0 and max(spent) == budget


def test_cost_is_every_token_that_the_server_wrote(mock):
    for spec in ("best-of-n:samples=3", "self-refine", "reflexion", "early-exit:every=2"):
        server = mock(guesser)
        solution = tersely.solve(server.url, QUESTION, strategy=spec)
        asked = [body for body in server.bodies if "Zebra" not in prompt(body)]
        cut = [guesser(body).partition("\n")[0] if "stop" in body else guesser(body) for body in asked]
        assert solution.tokens == sum(
            min(len(t.split()), b.get("max_tokens", 999)) for t, b in zip(cut, asked, strict=True)
        )


@pytest.mark.parametrize("length", [10, 30, 60])
def test_aot_shows_demonstrations_of_the_chosen_length(mock, length):
    server = mock(script("(10 - 4) * (13 - 9)"))
    solution = tersely.solve(
        server.url, "4 9 10 13 -> 24", task="game-of-24", strategy=f"aot:length={length}"
    )
    shown = prompt(server.bodies[0]).partition("Now solve")[0]
    assert solution.status == "correct" and shown.count("-> 24") == 10 and "4 9 10 13 ->" not in shown
    assert shown.count("Next state:") / 10 == pytest.approx(length, abs=4)


def test_wait_takes_back_the_end_of_the_thinking(mock):
    def answer(body):
        return (
            " no, 4</think>4" if lead(body).endswith("Wait,") else "<think>it is 3 </think> The answer is 3"
        )

    assert (
        tersely.solve(mock(answer).url, QUESTION, strategy="wait").response
        == "<think>it is 3\n\nWait, no, 4</think>4"
    )


def test_early_exit_stops_once_the_probes_agree(mock):
    def answer(body):
        return f" {min(4, lead(body).count('hm') // 10)}" if lead(body).endswith("answer:") else "hm " * 500

    solution = tersely.solve(mock(answer).url, QUESTION, strategy="early-exit:every=10")
    assert (solution.answer, solution.response.count("hm")) == ("4", 60)


def test_a_loop_is_cut_off_and_the_server_told(mock):
    server = mock(lambda body: " 4" if lead(body) else "Let me check that once more. " * 600, pause=0.001)
    solution = tersely.solve(server.url, QUESTION, strategy="loop-cut")
    assert solution.answer == "4" and solution.tokens < 100 and solution.estimated and server.hung_up.wait(30)


def test_equal_answers_vote_together():
    poll = Poll(task := load_task("math"), task.read_problem(QUESTION))
    for text in ("Answer: 3", "Answer: 3", "Answer: 0.5", r"\boxed{\frac{1}{2}}", "It is 1/2", "no idea"):
        poll.add(text)
    poll.add("Answer: 3", finished=False)
    assert poll.standings() == [(3, 2), (2, 0)]


def test_a_vote_on_a_puzzle_does_not_ask_the_rules(mock):
    server = mock(in_turn("3 * 2 = 6", "3 + 2 = 6", "3 + 2 = 6"))
    assert (
        tersely.solve(server.url, "2 3 -> 6", task="game-of-x", strategy="self-consistency:samples=3").status
        == "wrong"
    )


def test_adaptive_voting_stops_as_soon_as_it_is_sure(mock):
    for answers, calls in ((["4"], 3), (["4", "5"], 16)):
        tersely.solve((server := mock(in_turn(*answers))).url, QUESTION, strategy="adaptive")
        assert len(server.bodies) == calls
    for first, second in itertools.product(range(8), repeat=2):
        assert lead_is_real(first, second) == pytest.approx(beta.sf(0.5, first + 1, second + 1))


def test_confidence_can_outweigh_a_majority(mock):
    server = mock(in_turn("3", "3", "4"), logprob=lambda message: -0.1 if message["content"] == "4" else -2)
    assert tersely.solve(server.url, QUESTION, strategy="weighted:samples=6").answer == "4"


def test_the_first_to_finish_wins_and_the_rest_are_dropped(mock):
    server = mock(in_turn("so " * 3000 + "3", "so 4"), pause=0.001)
    solution = tersely.solve(server.url, QUESTION, strategy="first-to-finish:samples=2")
    assert solution.answer == "4" and solution.tokens < 2000


@pytest.mark.parametrize("strategy", [*SEARCHES, "guided"])
def test_a_judge_steers_a_search_over_free_text(mock, strategy):
    def answer(body):
        if "Is every step" in prompt(body):
            return "Wrong at step 1" if "slip" in prompt(body) else "Correct"
        if lead(body).count("\n") == 3:
            return "Answer: 5" if "slip" in lead(body) else "Answer: 4"
        return random.Random(body["seed"]).choice(["sound\n", "slip\n"]) + "and more"

    assert (
        tersely.solve(mock(answer).url, QUESTION, strategy=strategy).response == "sound\n" * 3 + "Answer: 4"
    )


def test_refinement_passes_the_rules_complaint_on(mock):
    def answer(body):
        if "what went wrong" in prompt(body):
            return "Adding is too small."
        return (
            "3 * 2" if "it comes to 5" in prompt(body) or "Adding is too small" in prompt(body) else "3 + 2"
        )

    for strategy, turns in (("self-refine", [1, 3]), ("reflexion", [1, 3, 1])):
        server = mock(answer)
        assert tersely.solve(server.url, "2 3 -> 6", task="game-of-x", strategy=strategy).status == "correct"
        assert [len(body["messages"]) for body in server.bodies] == turns


def test_searches_lift_a_real_model_and_the_cheapest_is_named(tiny_run):
    lifting = [*SEARCHES, "best-of-n", "retry", "mcts:scorer=monte-carlo-2,expansions=8"]
    summary = tersely.eval(
        tiny_run / "models/cot-sft", strategy=["single", *lifting], temperature=1.0, limit=40
    )
    single, *others = summary.results
    assert all(r.accuracy > single.accuracy + 0.1 and r.mean_steps > single.mean_steps for r in others)
    best = max(result.accuracy for result in others)
    kept = [result for result in others if result.accuracy >= best - 0.01]
    assert summary.cheapest.strategy == min(kept, key=lambda result: result.mean_total_tokens).strategy
    assert single.tokens_per_solved == pytest.approx(single.mean_total_tokens / single.accuracy)
    assert "Accuracy against mean total tokens" in next(Path("runs").glob("*/report.html")).read_text()


def test_guided_decoding_is_legal_labelled_and_beside_its_control(tiny_run):
    guided, control = tersely.eval(tiny_run / "models/cot-sft", strategy="guided:steps=4", limit=60).results
    assert guided.guided and control.guided and control.name == "random-legal-steps-4"
    assert guided.accuracy > control.accuracy + 0.1 and guided.invalid_steps == control.mean_tokens == 0


def test_cons_at_k_counts_majorities(mock, questions):
    (result,) = tersely.eval(
        mock(in_turn("4", "5", "5", "6")).url, data=questions, samples=4, concurrency=1
    ).results
    assert (result.pass_at_k[4], result.cons_at_k[1], result.cons_at_k[2], result.cons_at_k[4]) == (
        1,
        0.25,
        0.25,
        0,
    )


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("self-refine", "reads English"),
        ("self-correct", "can check an attempt"),
        ("best-of-n:scorer=juge", "did you mean 'judge'"),
        ("mcts:widht=2", "unknown key"),
        ("adaptive:budget=0", "budget"),
    ],
)
def test_mistakes_are_refused(tiny_run, strategy, message):
    with pytest.raises(tersely.InputError, match=message):
        tersely.solve(tiny_run, "1 2 3 -> 6", strategy=strategy)


def test_a_program_is_cut_short_run_and_repaired(mock):
    chatter = "This prints 7. " * 50
    server = mock(
        in_turn(f"```python\nprint(two + 2)\n```\n{chatter}", f"```python\nprint(2 + 2)\n```\n{chatter}")
    )
    solution = tersely.solve(server.url, QUESTION, strategy="program")
    assert solution.answer == "4" and solution.tokens < 40
    assert "NameError" in prompt(server.bodies[-1])
    assert tersely.solve(server.url, QUESTION, strategy="program:repairs=0").answer is None


def test_an_unclosed_program_is_run_unless_it_was_cut_off(mock, questions):
    server = mock(script("```python\nprint(4)\nprint(2 + 2)"))
    for task in ("math", "math:program=true"):
        whole, cut = (
            tersely.eval(server.url, task=task, data=questions, strategy="program", max_tokens=limit).results[
                0
            ]
            for limit in (20, 2)
        )
        assert (whole.accuracy, cut.accuracy, cut.truncated) == (1, 0, 1)


def test_a_program_can_solve_a_puzzle(mock):
    code = "print([e for e, v in [('2 + 3', 2 + 3), ('2 * 3', 2 * 3)] if v == 6][0])"
    server = mock(script(f"<think>```\nno\n``` Let me search.</think>```python\n{code}\n```"))
    assert tersely.solve(server.url, "2 3 -> 6", task="game-of-x", strategy="program").status == "correct"


def test_self_correction_counts_changes_in_both_directions(mock, questions):
    passed, mended, spoilt = "**Check: passed**", "Check: failed\nAnswer: 4", "Check: failed\nAnswer: 5"
    turns = ["4", passed, "5", passed, "5", mended, "5", mended, "4", spoilt, "4", "Check: failed"]
    replies = dict(zip("abcdef", zip(turns[::2], turns[1::2], strict=True), strict=True))
    server = mock(lambda body: replies[body["messages"][0]["content"][9]][len(body["messages"]) > 1])
    (result,) = tersely.eval(server.url, data=questions, strategy="self-correct").results
    assert (result.accuracy, result.wrong_to_right, result.right_to_wrong) == pytest.approx(
        (4 / 6, 2 / 6, 1 / 6)
    )
