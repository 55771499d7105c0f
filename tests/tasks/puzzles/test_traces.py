import random
from statistics import fmean, stdev

import pytest
from conftest import judge

from tersely.evaluation.samples import gap_to_optimal
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.coaching import coach
from tersely.tasks.puzzles.forms import write
from tersely.tasks.puzzles.replay import replay
from tersely.tasks.puzzles.styles import Style

SPECS = ["game-of-x", "countdown:numbers=3", "n-puzzle:max_depth=8", "word-ladder:max_depth=4"]
GAME = load_task("game-of-x")
PROBLEM = GAME.read_problem("4 9 10 13 -> 24")
SEARCH = """\
13 + 9 = 22 | 4 10
restart 4 9 10 13 -> 24 : 13 - 9 = 4 | 4 10
10 + 4 = 14 | 4
back 4 4 10 : 10 - 4 = 6 | 4
6 * 4 = 24
"""


def demonstrations(spec, count=15, **style):
    task, rng = load_task(spec), random.Random(0)
    for problem in draw_problems(task, "train", count):
        if actions := Style(**style).explore(task, problem, rng):
            yield task, problem, actions


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("style", ["cot", "random", "restarts", "dfs", "best-first"])
@pytest.mark.parametrize("form", ["paper", "compact"])
def test_what_is_written_replays_as_written(spec, style, form):
    made = list(demonstrations(spec, style=style, max_steps=2000))
    assert len(made) >= 12
    for task, problem, actions in made:
        text = write(task, problem, actions, form).text
        for variant in (text, text.replace("\n", "\r\n"), text.rstrip()):
            verdict = judge(task, problem, variant)
            assert (verdict.status, verdict.trace.length, verdict.trace.invalid_steps) == (
                "correct",
                len(actions),
                0,
            )
        assert [(s.state, s.next_state) for s in verdict.trace.steps] == [
            (a.state, a.move.next_state) for a in actions
        ]
        assert len({action[:2] for action in actions}) == len(actions) or style in ("dfs", "restarts")
        task.check(problem, verdict.extracted)
        if style in ("cot", "random"):
            assert gap_to_optimal(task, problem, verdict) == 0


@pytest.mark.parametrize("spec", ["game-of-x", "n-puzzle", "word-ladder"])
def test_random_traces_have_the_chosen_lengths(spec):
    lengths = [len(actions) for *_, actions in demonstrations(spec, 200, length=30, spread=5)]
    assert fmean(lengths) == pytest.approx(30, abs=1.5)
    assert stdev(lengths) == pytest.approx(5, abs=1)


def test_replay_finds_the_tree():
    trace = replay(GAME, PROBLEM, SEARCH)
    assert [step.parent for step in trace.steps] == [None, None, 1, 1, 3]
    assert (trace.path, trace.backtracks, trace.length) == ([1, 3, 4], 2, 5)
    assert judge(GAME, PROBLEM, SEARCH).extracted == "(10 - 4) * (13 - 9)"


def test_an_invalid_step_off_the_path_is_counted_and_not_fatal():
    verdict = judge(GAME, PROBLEM, SEARCH.replace("= 22", "= 23"))
    assert (verdict.status, verdict.trace.invalid_steps, verdict.trace.length) == ("correct", 1, 5)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("13 + 9 = 22 | 4 10\n10 + 4 = 14 | 22\n22 + 14 = 24\n", "step 3: 22 + 14 is 36, not 24"),
        ("13 - 9 = 4 | 4 11\n11 - 4 = 6 | 4\n6 * 4 = 24\n", "step 1: the next state should be 4 4 10"),
        ("back 4 6 : 6 * 4 = 24\n", "step 1: it starts from a state that no valid step has reached"),
        ("State: 4 9 10 13\nThinking: magic\nNext state: 24\n", "step 1: 'magic' is not a move"),
        ("13 - 9 = 4 | 4 10\n", "ends at 4 4 10"),
        (SEARCH + "back 4 9 10 13 : 9 + 4 = 13 | 10 13\n", "does not stop there"),
    ],
)
def test_a_failed_trace_says_why(text, reason):
    verdict = judge(GAME, PROBLEM, text)
    assert verdict.status == "wrong"
    assert reason in verdict.reason


def test_y_star_leaves_out_loops_and_the_gap_counts_the_rest():
    task = load_task("word-ladder")
    problem = task.read_problem("cold -> cord")
    moves = ["1 to b | bold", "1 to c | cold", "1 to w | wold", "3 to r | word", "1 to c | cord"]
    verdict = judge(task, problem, "".join(f"letter {move}\n" for move in moves))
    assert (verdict.trace.path, gap_to_optimal(task, problem, verdict)) == ([2, 3, 4], 2)


@pytest.mark.parametrize(
    "filler", ["let me think " * 30 + "\n", "\n" * 90, " " * 720 + "\n", "x" * 540 + "\n"]
)
def test_stray_text_is_charged(filler):
    # A typical step here is 9 pieces, and each filler is 90 or 91.
    assert replay(GAME, PROBLEM, filler + SEARCH).length in (15, 16)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("form", ["paper", "compact"])
def test_mangled_traces_never_crash_or_pass_falsely_and_can_be_coached(spec, form):
    rng = random.Random(2)
    junk = [
        "",
        "\n",
        "|",
        "/0",
        "restart ",
        "back :",
        "9" * 5000,
        "²",
        "٣",
        "İ",
        "\x00",
        "-",
        "State:",
        "\\boxed{",
    ]
    for task, problem, actions in demonstrations(spec, length=8):
        words = write(task, problem, actions, form).text.split(" ")
        for _ in range(20):
            mangled = list(words)
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(mangled))
                mangled[at] = rng.choice(
                    [rng.choice(words), rng.choice(junk), mangled[at] + rng.choice(junk)]
                )
            verdict = judge(task, problem, " ".join(mangled))
            if verdict.status == "correct":
                task.check(problem, verdict.extracted)
            lesson = judge(
                task, problem, write(task, problem, coach(task, problem, verdict.trace, rng), form).text
            )
            assert (lesson.status, lesson.trace.invalid_steps) == ("correct", 0)


def test_coaching_corrects_a_false_result_and_does_not_teach_the_bad_move():
    trace = replay(GAME, PROBLEM, "13 + 9 = 22 | 4 10\n10 + 4 = 14 | 22\n22 + 14 = 24\n")
    written = write(GAME, PROBLEM, coach(GAME, PROBLEM, trace, random.Random(0)), "compact")
    assert written.text.startswith("13 + 9 = 22 | 4 10\n10 + 4 = 14 | 22\n22 + 14 = 36\nrestart ")
    assert [written.text[start:end] for start, end in written.masked] == ["13 + 9", "10 + 4", "22 + 14"]


def test_a_drill_that_misses_breaks_off_at_the_restart():
    written = [write(*made, "compact") for made in demonstrations("game-of-x", 30, style="drill")]
    assert any(not each.finished for each in written)
    assert all(each.text.endswith(" :") != each.finished and each.text.count("\n") == 3 for each in written)


def test_pruned_drills_never_write_a_last_move_that_misses():
    for task, problem, actions in demonstrations("game-of-x", 60, style="drill", tries=5, prune=1):
        assert all(task.moves(a.move.next_state) or a.move.next_state == problem.goal for a in actions)


@pytest.mark.parametrize("closer", ["</think>", "</thinking>", "[/THINK]", "<|end_of_thought|>"])
def test_text_after_any_closing_tag_outweighs_the_trace(closer):
    task = load_task("game-of-x")
    verdicts = [
        judge(task, task.read_problem("2 3 -> 6"), f"3 * 2 = 6\n{closer}{end}") for end in ("", "2 + 3")
    ]
    assert [verdict.status for verdict in verdicts] == ["correct", "wrong"]
