"""tersely's score, in the shapes that TRL and verl call. `tersely export` writes a file that uses this."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tersely.core.records import UNJUDGED
from tersely.core.thinking import CLOSE, OPEN, prompt_opens_thinking, with_think_tags
from tersely.core.trajectory import Trajectory
from tersely.rewards.aot import FAILURE
from tersely.rewards.config import RewardConfig
from tersely.tasks import load_task
from tersely.tasks.puzzles.replay import PIECE

STRAY = 0.05  # closing tags that were never opened are slips while they are in a smaller share of responses


class Scorer:
    """AoT-O3's score for a whole response. `max_tokens` should be the trainer's own limit.

    `opened` says whether the chat template ends the prompt inside the thinking. By default that is found out.
    """

    def __init__(self, task: str, max_tokens: int, opened: bool | None = None, **reward: float) -> None:
        self.task, self.limit, self.opened = load_task(task, trusted=True), max_tokens, opened
        self.reward = RewardConfig.read(reward, "reward")
        self.first_tags = Counter[str]()  # of the responses so far

    def score(self, problem: str, answer: str | None, response: str, tokens: int, cut: bool) -> float | None:
        """None if the grader failed."""
        trajectory = Trajectory.of(response, "length" if cut else "stop")
        verdict = self.task.judge(self.task.read_problem(problem, answer), trajectory)
        reward = self.reward.aot(self.task, verdict, tokens, self.limit)
        return None if verdict.status in UNJUDGED else reward.score

    def trl(
        self,
        completions: list,
        completion_ids: list,
        problem: list[str],
        answer: list[str],
        prompts: Sequence = (),
        log_metric: Any = None,
        **_: Any,
    ) -> list[float | None]:
        """TRL passes no rendered prompt, and text without special tokens, which thinking tags may be.

        So both are made again with the tokenizer of the trainer, whose method `log_metric` is.
        """
        trainer, prompt = getattr(log_metric, "__self__", None), prompts[0] if prompts else None
        if tokenizer := getattr(trainer, "processing_class", None):
            texts = [_decoded(getattr(tokenizer, "tokenizer", tokenizer), ids) for ids in completion_ids]
            if isinstance(prompt, list):
                options = {"add_generation_prompt": True, **getattr(trainer, "chat_template_kwargs", {})}
                prompt = tokenizer.apply_chat_template(prompt, tokenize=False, **options)
        else:
            texts = [_tagged(each) for each in completions]
        texts = self._with_opening_tags(texts, prompt if isinstance(prompt, str) else None)
        rows = zip(problem, answer, texts, map(len, completion_ids), strict=True)
        return [
            self.score(asked, gold, text, count, count >= self.limit) for asked, gold, text, count in rows
        ]

    def verl(
        self, data_source: str, solution_str: str, ground_truth: str, extra_info: dict, **_: Any
    ) -> float:
        """verl passes text alone, so tokens are estimated, and it has no way to leave a response out."""
        tokens = len(PIECE.findall(solution_str))
        (response,) = self._with_opening_tags([solution_str])
        score = self.score(extra_info["problem"], ground_truth, response, tokens, cut=False)
        return FAILURE if score is None else score

    def _with_opening_tags(self, responses: list[str], prompt: str | None = None) -> list[str]:
        """Without the prompt, responses that close thinking that they never opened show that it opens it."""
        tags = [_first_tag(response) for response in responses]
        self.first_tags.update(tags)
        if self.opened is not None:
            opened = self.opened
        elif prompt is not None:
            opened = prompt_opens_thinking(prompt)
        else:
            opened = self.first_tags[CLOSE] > max(self.first_tags[OPEN], STRAY * self.first_tags.total())
        return [OPEN * (opened and not tag) + text for text, tag in zip(responses, tags, strict=True)]


def _first_tag(response: str) -> str:
    before, closer, _ = with_think_tags(response).partition(CLOSE)
    return OPEN if OPEN in before else closer


def _tagged(completion: str | list[dict[str, Any]]) -> str:
    """TRL moves thinking out of `content` for the models whose format it knows."""
    if isinstance(completion, str):
        return completion
    message = completion[-1]
    content = message.get("content") or ""
    thinking = message.get("reasoning_content", message.get("thinking"))
    if thinking is None:
        return content
    return f"{OPEN}\n{thinking}\n{CLOSE}\n{content}" if content else f"{OPEN}\n{thinking}"


def _decoded(tokenizer: Any, ids: list[int]) -> str:
    """With its thinking tags, and without the token that ended it."""
    is_stop = bool(ids) and not tokenizer.decode(ids[-1:], skip_special_tokens=True)
    return tokenizer.decode(ids[:-1] if is_stop else ids, skip_special_tokens=False)
