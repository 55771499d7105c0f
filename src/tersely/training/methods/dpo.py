"""DPO, on a file of pairs or on the model's own: its shortest correct response against its worst."""

from collections.abc import Iterator, Sequence

import torch
from pydantic import Field
from torch import Tensor

from tersely.core.decoding import PLAIN
from tersely.core.trajectory import Tokens
from tersely.models.logprobs import Output
from tersely.training.context import StageContext
from tersely.training.gradients import backward, forward
from tersely.training.rl.losses import preference_loss
from tersely.training.rl.reference import Reference
from tersely.training.rl.rollouts import describe, ranked, sample_groups
from tersely.training.stage import Logs, SamplingStage, Trainer, in_steps

Pair = tuple[Tokens, Tokens]  # chosen, rejected


class DpoStage(SamplingStage):
    file: str | None = Field(None, description="pairs to learn from, in place of sampled ones")
    beta: float = Field(0.1, gt=0, description="how tightly the starting model holds it")
    imitation: float = Field(0.2, ge=0, description="the weight of cross-entropy on the chosen responses")

    file_fields = ("chosen", "rejected")

    def trainer(self, context: StageContext) -> Trainer:
        return DpoTrainer(self, context)


class DpoTrainer(Trainer[DpoStage]):
    def __init__(self, stage: DpoStage, context: StageContext) -> None:
        super().__init__(stage, context)
        self.reference = Reference(context)
        chosen = context.encode_texts([(row.problem, row.response) for row in context.imported])
        rejected = context.encode_texts([(row.problem, row.rejected) for row in context.imported])
        self.pairs: list[Pair] = [(a, b) for a, b in zip(chosen, rejected, strict=True) if a and b]
        context.require_enough(len(self.pairs), len(chosen))

    def train_step(self, update: int) -> Iterator[Logs]:
        rng = self.context.rng(update)
        if self.pairs:
            pairs, logs = rng.sample(self.pairs, min(len(self.pairs), self.stage.batch)), {}
        else:
            groups = sample_groups(self.context, self.stage, rng)
            ends = [(order[0], order[-1]) for order in map(ranked, groups) if order]
            pairs = [
                (best.tokens, worst.tokens)
                for best, worst in ends
                if best.correct and (not worst.correct or worst.length > best.length)
            ]
            logs = describe(self.context.task, groups) | {"signal": len(pairs) / len(groups)}
        yield from in_steps(pairs, self.stage.lesson_steps, self.dpo_loss, logs)

    def dpo_loss(self, pairs: Sequence[Pair]) -> Logs:
        """A first pass fixes each response's weight, so a pair's two sides need not share a micro-batch."""
        sequences = [side for pair in pairs for side in pair]
        policy, reference = forward(self.context, sequences), self.reference.logprobs(sequences, PLAIN)
        ratios = torch.stack([(a - b).sum() for a, b in zip(policy, reference, strict=True)]).requires_grad_()
        loss = preference_loss(ratios[::2] - ratios[1::2], self.stage.beta).mean()
        weights = torch.autograd.grad(loss, ratios)[0]
        weights[::2] -= self.stage.imitation / sum(len(chosen.ids) for chosen, _ in pairs)

        def weighted(indices: list[int], output: Output) -> tuple[Tensor, Logs]:
            lengths = torch.tensor([len(sequences[index].ids) for index in indices])
            spread = weights[indices].repeat_interleave(lengths)
            return output.logprobs @ spread.to(output.logprobs), {"supervised_tokens": len(spread)}

        return backward(self.context, sequences, weighted) | {"loss": loss.item()}
