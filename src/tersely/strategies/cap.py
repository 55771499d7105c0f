"""Cut the reasoning off at a number of tokens, and make the model answer there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import Field

from tersely.models.base import MAX_TOKENS, Model
from tersely.records import Decoding, Rollout
from tersely.strategies.base import Job, Strategy
from tersely.tasks.answers import with_think_tags


class Cap(Strategy):
    tokens: int = Field(256, ge=1, le=MAX_TOKENS)
    answer_tokens: int = Field(24, ge=1, le=MAX_TOKENS)

    def attempts_at(
        self, model: Model, jobs: Sequence[Job], decoding: Decoding, advance: Callable[[int], None]
    ) -> list[list[Rollout]]:
        requests = [job.request(model)._replace(max_tokens=self.tokens) for job in jobs]
        rollouts = model.generate(requests, decoding, advance)
        cut = [index for index, rollout in enumerate(rollouts) if rollout.finish_reason == "length"]
        leads = [_lead(rollouts[index].text, model.opens_thinking) for index in cut]
        forced = [
            requests[index]._replace(lead=lead, one_line=True, drafter=None, max_tokens=self.answer_tokens)
            for index, lead in zip(cut, leads, strict=True)
        ]
        for index, lead, answer in zip(cut, leads, model.generate(forced, decoding), strict=True):
            first = rollouts[index]
            ids, logprobs = first.ids + answer.ids, first.logprobs + answer.logprobs
            rollouts[index] = replace(
                first, ids=ids, logprobs=logprobs, text=lead + answer.text, finish_reason="stop"
            )
        return [[rollout] for rollout in rollouts]


def _lead(text: str, opened: bool) -> str:
    tagged = "<think>" * opened + with_think_tags(text)
    return text + "\n</think>" * (tagged.rfind("<think>") > tagged.rfind("</think>")) + "\n\nFinal answer:"
