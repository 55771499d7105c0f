"""The kinds of stage, by the name that a recipe gives as `kind`."""

from tersely.training.methods.correction import CorrectionStage
from tersely.training.methods.dpo import DpoStage
from tersely.training.methods.latent import LatentStage
from tersely.training.methods.rl import RlStage
from tersely.training.methods.scorer import ScorerStage
from tersely.training.methods.sft import SftStage
from tersely.training.methods.star import StarStage
from tersely.training.methods.two_attempt import TwoAttemptStage
from tersely.training.stage import Stage

STAGES: dict[str, type[Stage]] = {
    "sft": SftStage,
    "latent": LatentStage,
    "star": StarStage,
    "dpo": DpoStage,
    "scorer": ScorerStage,
    "correction": CorrectionStage,
    "two-attempt": TwoAttemptStage,
    "rl": RlStage,
}
