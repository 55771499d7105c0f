from tersely.training.gradients import sft_loss
from tersely.training.rl.rollouts import describe, sample_groups
from tersely.training.stage import SamplingStage, Trainer


class AllCorrectStage(SamplingStage):
    most: int = 2

    def trainer(self, context):
        return AllCorrectTrainer(self, context)


class AllCorrectTrainer(Trainer):
    def train_step(self, update):
        groups = sample_groups(self.context, self.stage, self.context.rng(update))
        correct = [[episode.tokens for episode in group if episode.correct] for group in groups]
        examples = [tokens for own in correct for tokens in own[: self.stage.most]]
        yield describe(self.context.task, groups) | sft_loss(self.context, examples)
