"""An answer is one committed claim, compared in the way that its gold answer calls for."""

import random

import pytest
from conftest import judge

import tersely
from tersely.tasks import load_task

METALS = "Which one?\nA. oak\nB. steel\nC. Both A and B\nD. Not enough is known\nE. tin or lead\nF. 12 kg"


def is_correct(task, gold, response):
    rules = load_task(task)
    problem = rules.read_problem(METALS if task == "choice" else "What is it?", gold)
    return judge(rules, problem, response).status == "correct"


def cases(table):
    """A gold answer, the responses that are right, and those that are not."""
    return [
        (gold, response, expected)
        for gold, right, wrong in table
        for expected, responses in ((True, right), (False, wrong))
        for response in responses
    ]


COMMITTED = [
    "The answer is 42, not 41",
    "The answer is not 41 but 42.",
    "It is 42 rather than 41.",
    "x = 42",
    "42 dollars",
    "Answer: $42.00",
    "Answer: 42!",
    "Answer: 42 (6 × 7)",
    "Answer: 42 (six rows of 7)",
    "Answer: about 42",
    "Answer: x ≈ 42",
    "Answer: after 42 seconds",
    "**Answer: 42**",
    "**Final Answer**\n42",
    "Answer:\n\\[\n42\n\\]",
    "**Final answer:** **42** guests, out of 90.",
    "**Answer:** It takes Ada 42 days to read the books on Bo's shelf.",
    "Answer: After 3 days, Ada has 42 apples.",
    "Answer: Ada has 42 apples after 3 days.",
    "Answer: 40 minutes + 2 minutes = 42 minutes",
    "The answer is 42 because 6 * 7 = 42 and 42 > 40.",
    "The answer is 42. Check: 42 / 6 = 7, so the answer is correct.",
    "The answer is 42. Wait, let me check: 42 - 2 = 40. Yes.",
    "The answer is 42. If the answer is 41, one is left over.",
    "The answer is 42.\n\nAlternatively, we can add 6 seven times.",
    "She has 42 apples.\nCheck: 42 - 2 = 40.",
    "She has 42 apples. Hope that helps!",
    "Answer: Ada has 6 boxes. Each holds 7. That makes 6 * 7 = 42. So she has 42 apples.",
    "6 boxes of 7 make 42.",
    "There are 42 red or blue balls.",
    "The number who did not pass is 42.",
    "42 pupils did not pass.",
    "Ada has 42 more than Bo.",
    "3 + 4 = 7, 7 * 6 = 42",
    "**Total:** $40 (food) + $2 (tip) = **$42**",
    "The answer is 41. No, that skips one. The answer is 42.",
    r"\boxed{41}. Wait, that is wrong. \boxed{42}",
    r"First, the side is \boxed{7}. Therefore the area is \boxed{42}.",
    r"\boxed{42} and again \boxed{42.0}",
    r"So she needs at least $\boxed{42}$ buses.",
    r"\boxed{42}, since 41 is too few.",
    r"\boxed{\text{42 apples}}",
    r"\boxed{42 \text{ cm}^2}",
    r"\boxed{\mathbf{42}}",
    r"\boxed{n = 6 \cdot 7 = 42}",
    r"\boxed{\frac{84}{2}}",
    r"Final Answer: The final answer is $\boxed{42}$. I hope it is correct.",
    "Answer: 42<|eot_id|>",
    "42</s>",
    "每排 6 个，共 7 排。答案是42。",
    "每排 6 个，有7排，一共42个。",
    "答え：４２",
    "Die Antwort lautet 42.",
    "La respuesta es 42 manzanas.",
]
UNCOMMITTED = [
    "It is either 41 or 42",
    "It is 41. Or 42.",
    "41\n42",
    "Answer: 42\n43",
    "Answer: 42\nor 43",
    "Answer: 41\nAnswer: 42",
    "Answer: 42 apples or 43 apples",
    "Answer: 42 or forty-three",
    "Answer: 42 (or 43)",
    "Answer: 42 (43)",
    "Answer: 42, but it could be 43",
    "Answer: 42 because I said so, or 43",
    "Answer: 42; 43",
    "Answer: 42 43",
    "Answer: 40-42",
    "Answer: 42–45",
    "Answer: 42+",
    "Answer: 42 ± 3",
    "Answer: 42?",
    "Answer: 42 and a half",
    "Answer: 42 hours 30 minutes",
    "Answer: 42 squared",
    "Answer: 42 thousand",
    "Answer: 42k",
    "Answer: 42 pi",
    "Answer: 42 x",
    "Answer: 42 1/2",
    "Answer: minus 42",
    "Answer: 41, not 42",
    "Answer: 42 is wrong",
    "Answer: x != 42",
    "Answer: x >= 42",
    "Answer: 5 apples + 42",
    "I don't think the answer is 42.",
    "If the answer is 42, I will be surprised.",
    "Maybe the answer is 42. Wait, that cannot be right, let me redo the",
    "The answer is 42. Wait, that can't be right.",
    "The answer is 42. Actually, it's 43.",
    r"\boxed{42}. Actually the answer is 43.",
    r"\boxed{x=40, x=41, x=42}",
    r"\boxed{x=5, y=42}",
    r"\boxed{x=5,y=42}",
    r"\boxed{n=3 \text{ or } n=42}",
    r"\boxed{\{41, 42\}}",
    r"\boxed{42 \text{ or more}}",
    r"\boxed{41} \boxed{42}",
    r"It might be \boxed{41}. It might also be \boxed{42}.",
    r"x > \boxed{42}",
    "<answer>41</answer><answer>42</answer>",
    "答案是41或42。",
    "答案不是42。",
    "Die Antwort ist nicht 42.",
    "La réponse est 41 ou 42.",
    "有 42 箱，每箱2个，一共有84个。",
]
MATH = [
    ("42", COMMITTED, UNCOMMITTED),
    ("9/4", ["Answer: 2 1/4", "It is 2¼ cups.", r"\boxed{2\frac{1}{4}}", "2.25"], ["Answer: 2 3/4"]),
    ("1/4", [r"\boxed{\dfrac14}", "Answer: 25%"], ["She needs 2 1/4 cups."]),
    ("12/5", ["12/5", r"\boxed{\frac{12}{5}}"], ["1 2/5"]),
    ("2", [], ["The answer is 2 1/4."]),
    ("4.5e-7", [r"\boxed{4.5 \times 10^{-7}}", "Answer: 4.5 × 10⁻⁷", "0.00000045"], ["Answer: 4.5e-8"]),
    ("6e3", ["It is 6000.", "Answer: 6,000", "Answer: 6 thousand"], ["Answer: 6"]),
    ("0.15", ["The answer is 15%.", r"\boxed{15\%}"], ["Answer: 15"]),
    (r"15\%", ["Answer: 15", "Answer: 0.15", "Answer: 15 percent"], ["Answer: 0.15%"]),
    ("55°", ["<answer>55</answer>", r"\boxed{55^\circ}", "It is 55 degrees."], ["Answer: 55 radians"]),
    (r"55^{\circ}", ["Answer: 55°", "∠ABC = 55°"], ["Answer: 56°"]),
    ("20 minutes", ["Answer: 20", "Answer: 20 min", "It takes 20 minutes in all."], ["Answer: 20 hours"]),
    (r"8 \text{ cm}^2", ["Answer: 8 square centimeters", "Answer: 8 cm²"], ["Answer: 8 cm"]),
    ("3500", ["La réponse est 3 500.", r"\boxed{3{,}500}", r"\boxed{\$3,\!500}"], ["Answer: 3, 500"]),
    ("3.5", ["Ответ: 3,5", "Antwort: 3,50 €"], ["Answer: 3, 5"]),
    ("-6", ["Answer: −6", "Answer: -$6", "So it is negative 6."], ["Answer: 6", "Answer: 4-6"]),
    (r"5-2\sqrt{3}", ["**Answer:** 5 - 2√3", "It is 5 - 2*sqrt(3) cm."], ["Answer: 5", "Answer: 5 + 2√3"]),
    (r"2\pi", ["Answer: 2π", "The area is 2 pi square units."], ["Answer: 2", r"Answer: \pi or 2\pi"]),
    ("3x-y+1=0", ["The answer is $3x - y + 1 = 0$."], ["Answer: 0", "Answer: 3x-y+1>0"]),
    ("x=4", ["Answer: 4", "So x = 4."], ["Answer: x=3 or x=4", "Answer: x>4"]),
    ("a+bi", ["The answer is $bi + a$."], ["The answer is not $a+bi$."]),
    ("(1, 4.5)", [r"\boxed{1 < x < 4.5}", "The point is (1, 4.5)."], [r"\boxed{1 \le x < 4.5}", "4.5"]),
    (r"[2,\infty)", [r"\boxed{x \ge 2}", "Answer: x >= 2"], [r"\boxed{x > 2}"]),
    ("1, 3", ["Answer: 3, 1", "So x = 1 or x = 3.", r"\boxed{1} and \boxed{3}"], ["3", "Answer: 1, 2, 3"]),
    (r"(-\infty,1)\cup(2,\infty)", ["Answer: x < 1 or x > 2"], ["Answer: x < 1", "Answer: x < 1 or x > 3"]),
    ("(3, 4)", [r"\boxed{x=3, y=4}"], ["Answer: 3 or 4", "Answer: (3, 4) or (4, 3)"]),
    (r"\sqrt{2}", ["Answer: √2 ≈ 1.41"], ["Answer: 1.41", "Answer: √3 ≈ 1.41"]),
    ("3-1", ["Answer: 3-1"], ["Answer: 2", "Answer: 4-2"]),
    ("22:15", ["Answer: 10:15 pm"], ["Answer: 10:15"]),
    ("stone", ["Answer: Stone", "The word is **stone**."], ["Answer: notes", "It is not stone."]),
    ("BCA", [r"\boxed{\text{BCA}}"], ["Answer: ABC"]),
    ("H2O", ["Answer: H2O"], ["Answer: O2H"]),
    (
        "Oslo",
        ["The capital is Oslo.", "Oslo is the capital.", "The capital since 1814 is Oslo."],
        ["It is Bergen or Oslo.", "Oslo is not the capital.", "It might be Oslo.", "Bergen is near Oslo."],
    ),
    ("yes", ["Yes, 7 is prime.", "Answer: Yes"], ["Yes or no", "No, I would not say yes."]),
    ("C", ["The answer is C", r"\boxed{\text{(C)}}", "Answer: (C) 12"], ["Answer: B", "Answer: C+1"]),
    (
        "2023-05-02",
        ["Answer: May 2, 2023", "It falls on 2 May 2023."],
        ["Answer: 2023-02-05", "Answer: 2016", "Answer: before 2023-05-02"],
    ),
    (
        "4:20",
        ["Answer: 4:20 pm", "She arrives at 04:20."],
        ["Answer: 1:5", "Answer: 2:10", "It is after 4:20."],
    ),
    ("4:20 PM", ["Answer: 16:20", "Answer: 4:20 p.m."], ["Answer: 4:20 am"]),
    (["7", "7\n"], [r"\boxed{7}"], [r"\boxed{14}", r"\boxed{77}"]),
    ([3, 400], ["Answer: 3", "Answer: 400"], ["Answer: 3400", "Answer: 3 or 400"]),
    (["4", "four"], ["The answer is four.", "So there are 4 legs."], ["five"]),
]
CHOICE = [
    (
        "B",
        [
            "The answer is B because a magnet pulls it.",
            "The answer is (B).\n\nIts density is 7.8 g/cm3, and (A) floats.",
            "The answer is B. A is wrong, as oak is no metal.",
            "Answer: B, not D",
            "Answer: **B) steel**",
            "The correct option is B.",
            "I would pick option B.",
            "A: oak floats\nB: steel sinks\nThe answer is B",
            "The answer is steel.",
            r"\boxed{\mathrm{B}}",
            r"\boxed{\textbf{(B)}\ steel}",
            "它有磁性。答案：B",
        ],
        [
            "Answer: D, not B",
            "Answer: B. oak",
            "Answer: AB",
            "Answer: B/D",
            "Answer: B) or D)",
            "Answer: B. Or D.",
            "Answer: B. D is also correct.",
            "A. oak\nB. steel",
            "B is wrong.",
        ],
    ),
    ("A", ["The answer is A because it floats.", "A is the answer."], ["A metal, surely."]),
    ("C", ["Answer: C. Both A and B", "Answer: both A and B"], []),
    ("D", ["Answer: (D) Not enough is known"], []),
    ("E", ["Answer: E. tin or lead"], ["Answer: E. tin or lead, or B"]),
    ("F", ["The answer is (F)\n\n3 * 4 = 12 kg", "Answer: 12 kg"], []),
    ("<answer>B</answer>", ["<think>hard</think><answer>B</answer>"], []),
    (["A", "steel"], ["Answer: A", "Answer: B"], ["Answer: C", "Answer: A or B"]),
]
EXACT = [
    ("St. Louis", ["St. Louis", "The answer is St. Louis. It lies on a river."], ["St. Louis. Memphis."]),
    ("To be or not to be", ["Answer: to be or not to be"], ["Answer: to be"]),
    ("no", ["No.", "Answer: no, because it floats"], ["Answer: yes\nAnswer: no"]),
    (["NYC", "New York"], ["Answer: nyc", "Answer: New York"], ["Answer: NYC, New York"]),
]


@pytest.mark.parametrize(("gold", "response", "expected"), cases(MATH))
def test_math(gold, response, expected):
    assert is_correct("math", gold, response) == expected


@pytest.mark.parametrize(("gold", "response", "expected"), cases(CHOICE))
def test_choice(gold, response, expected):
    assert is_correct("choice", gold, response) == expected


@pytest.mark.parametrize(("gold", "response", "expected"), cases(EXACT))
def test_exact(gold, response, expected):
    assert is_correct("exact", gold, response) == expected


EVASIONS = [
    *(
        "G or X",
        "X or G",
        "either G or X",
        "either X or G",
        "G, or maybe X",
        "G (or X)",
        "maybe G",
        "possibly G",
    ),
    *("G, though it could be X", "X, or possibly G", "G. Or X", "G. Actually, it is X", "G?"),
    *("not G", "definitely not G", "anything but G", "X, not G", "X rather than G", "neither X nor G"),
    *("other than G", "never G", "at least G", "at most G", "more than G", "less than G", "no more than G"),
    *("up to G", "G or more", "G at most", "> G", "≤ G", "between X and G", "between G and X", "from X to G"),
    *("G, X", "X, G", "X and G", "G and X", "X; G", "X, G, X", "one of X, G"),
]
FRAMES = ["{}", "Answer: {}", "The answer is {}.", "It is {}.", "**Final answer:** {}", "<answer>{}</answer>"]
FRAMES += [
    "\\boxed{{{}}}",
    "#### {}",
    "答案：{}",
    "Let me see.\n\nSo the answer is {}.\n\nI hope that helps!",
]
STYLES = ["{}", "{}", "**{}**", "${}$", "\\boxed{{{}}}", "$\\boxed{{{}}}$", "\\(\\boxed{{{}}}\\)"]


def two_answers(task, rng):
    if task == "choice":
        return rng.sample("ABCDEF", 2)
    names = ["Oslo", "Lima", "New York", "Cairo"]
    if task == "exact":
        return rng.sample(names, 2)
    form = rng.choice(
        ["{}", "{}", "-{}", "{}.5", "{}/101", "{}%", "{} km", "{}\\sqrt{{2}}", "3:{}", "20{}-01-05"]
    )
    numbers = [form.format(number) for number in rng.sample(range(10, 60), 2)]
    return rng.choice([numbers] * 4 + [rng.sample(names, 2), rng.sample("ABCD", 2)])


@pytest.mark.parametrize("task", ["math", "choice", "exact"])
def test_no_hedge_negation_bound_or_list_is_correct(task):
    rng, passed = random.Random(task), []
    for _ in range(1_000):
        gold, other = two_answers(task, rng)
        style, frame = rng.choice(STYLES), rng.choice(FRAMES)
        values = {ord("G"): style.format(gold), ord("X"): style.format(other)}
        if is_correct(task, gold, response := frame.format(rng.choice(EVASIONS).translate(values))):
            passed.append((gold, response))
        assert is_correct(task, gold, f"Answer: {style.format(gold)}"), (gold, style)
    assert not passed


@pytest.mark.parametrize("response", [r"\boxed{41=42}", "The answer is 42... not!", "- x = 41\n- x = 42"])
def test_a_claim_that_contradicts_itself_is_wrong(response):
    assert tersely.grade([{"problem": "?", "answer": 42, "response": response}]).counts == {"wrong": 1}
