import random

import pytest

from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.drafts import Drafter
from tersely.tasks.puzzles.forms import write
from tersely.tasks.puzzles.styles import Style

GAME = load_task("game-of-x")


def test_a_chosen_move_dictates_the_rest_of_its_step():
    drafter = Drafter(GAME, GAME.read_problem("4 9 10 13 -> 24"), "compact")
    assert drafter("13") == ""
    assert drafter("13 - 9") == " = 4 | 4 10\n"
    assert drafter("13 - 9 = 4 | 4 10\n10 + 4") == " = 14 | 4\n"
    assert drafter("10 + 4 = 14 | 4\n14 +") == " 4 = 18\nrestart 4 9 10 13 -> 24 :"
    assert drafter("14 + 4 = 18\nback 4 4 10 : 10 - 4") == " = 6 | 4\n"
    assert drafter("back 4 4 10 : 10 - 4 = 6 | 4\n6 *") == " 4 = 24\n"


@pytest.mark.parametrize("spec", ["game-of-x", "n-puzzle", "word-ladder"])
@pytest.mark.parametrize("form", ["paper", "compact"])
def test_every_steps_ending_is_drafted_and_junk_does_no_harm(spec, form):
    task, rng = load_task(spec), random.Random(0)
    for problem in draw_problems(task, "train", 5):
        text = write(task, problem, Style(length=12).explore(task, problem, rng), form).text
        drafter, done = Drafter(task, problem, form), ""
        for line in text.splitlines():
            draft = drafter(done + line)
            assert draft.startswith("\n") or line.startswith("State:")
            done = line + "\n"
        for junk in ("", "\n\n\n", "back", "restart \x00", text[::-1]):
            assert isinstance(drafter(junk), str)
