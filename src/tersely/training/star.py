"""STaR and ReST: each round samples, and imitates the shortest correct response to each problem."""

from collections.abc import Iterator
from functools import partial

from tersely.models.local import LocalModel
from tersely.training.course import Course, Example
from tersely.training.episodes import describe, ranked, sample_groups
from tersely.training.loop import Learner, in_steps
from tersely.training.recipe import StarStage
from tersely.training.sft import imitate


class StarLearner(Learner):
    def __init__(self, stage: StarStage, course: Course, teacher: LocalModel | None = None) -> None:
        self.stage, self.course, self.teacher, self.updates = stage, course, teacher, stage.updates

    def accumulate(self, update: int) -> Iterator[dict[str, float]]:
        course = self.course
        groups = sample_groups(course, self.stage, course.rng(update), self.teacher)
        best = [e for group in groups for e in ranked(group)[:1] if e.verdict.status == "correct"]
        if self.teacher:
            examples = list(filter(None, course.encode_texts([(e.problem, e.rollout.text) for e in best])))
        else:  # the sampled ids, which decoding and encoding again could change
            examples = [Example(e.rollout.prompt_ids, e.rollout.ids, []) for e in best]
        metrics = describe(course, groups) | {"signal": len(examples) / len(groups)}
        yield from in_steps(examples, self.stage.lesson_steps, partial(imitate, course.model), metrics)
