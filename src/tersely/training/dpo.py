"""DPO, on a file of pairs or on the model's own: its shortest correct response against its worst."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tersely.core.decoding import PLAIN
from tersely.models.scoring import Continuation, Reading
from tersely.training.course import Course, require_enough
from tersely.training.episodes import describe, ranked, sample_groups
from tersely.training.gradients import backward, read_all
from tersely.training.loop import Learner, in_steps
from tersely.training.losses import preference_loss
from tersely.training.recipe import DpoStage
from tersely.training.reference import Reference

Pair = tuple[Continuation, Continuation]  # chosen, rejected


class DpoLearner(Learner):
    def __init__(self, name: str, stage: DpoStage, course: Course) -> None:
        self.stage, self.course, self.updates = stage, course, stage.updates
        self.reference = Reference(course.model)
        chosen = course.encode_texts([(row.problem, row.response) for row in course.imported])
        rejected = course.encode_texts([(row.problem, row.rejected) for row in course.imported])
        self.pairs: list[Pair] = [(a, b) for a, b in zip(chosen, rejected, strict=True) if a and b]
        require_enough(name, len(self.pairs), len(chosen))

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        rng = self.course.rng(update)
        if self.pairs:
            pairs, metrics = rng.sample(self.pairs, min(len(self.pairs), self.stage.batch)), {}
        else:
            groups = sample_groups(self.course, self.stage, rng)
            ends = [(order[0], order[-1]) for order in map(ranked, groups) if order]
            pairs = [
                (best.rollout, worst.rollout)
                for best, worst in ends
                if best.verdict.status == "correct"
                and (worst.verdict.status != "correct" or len(worst.rollout.ids) > len(best.rollout.ids))
            ]
            metrics = describe(self.course, groups) | {"signal": len(pairs) / len(groups)}
        yield from in_steps(pairs, self.stage.lesson_steps, self._prefer, metrics)

    def _prefer(self, pairs: Sequence[Pair]) -> dict[str, float]:
        """A first reading fixes each response's weight, so the two sides of a pair need not share a pass."""
        model, sequences = self.course.model, [side for pair in pairs for side in pair]
        policy = read_all(model, model.network, sequences, PLAIN, lambda reading: reading.logp)
        reference = self.reference.logprobs(sequences, PLAIN)
        ratios = torch.stack([(a - b).sum() for a, b in zip(policy, reference, strict=True)]).requires_grad_()
        loss = preference_loss(ratios[::2] - ratios[1::2], self.stage.beta).mean()
        weights = torch.autograd.grad(loss, ratios)[0]
        weights[::2] -= self.stage.imitation / sum(len(chosen.ids) for chosen, _ in pairs)

        def weighted(indices: list[int], reading: Reading) -> tuple[Tensor, dict[str, float]]:
            spread = weights[indices].repeat_interleave(
                torch.tensor([len(sequences[i].ids) for i in indices])
            )
            return reading.logp @ spread.to(reading.logp), {"supervised_tokens": len(spread)}

        return backward(model, sequences, weighted) | {"loss": loss.item()}
