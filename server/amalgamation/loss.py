"""The amalgamation loss: equations 5 to 7."""

from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.layers import Outputs
from fedtally.common.settings import AmalgamationSettings
from fedtally.server.amalgamation.lessons import Lessons
from fedtally.server.amalgamation.projectors import Alignment


class AmalgamationLoss(nn.Module):
    def __init__(self, lessons: Lessons, settings: AmalgamationSettings) -> None:
        super().__init__()
        self.settings = settings
        self.alignments = nn.ModuleList(
            Alignment(tap.shape[1], tap.shape[2:], settings.width) for tap in lessons.taps
        )

    def forward(self, student: Outputs, lessons: Lessons) -> Tensor:
        loss = self.settings.prediction_weight * functional.kl_div(
            student.logits.log_softmax(1), lessons.targets, reduction="batchmean", log_target=True
        )
        for alignment, own, taught in zip(self.alignments, student.taps, lessons.taps, strict=True):
            feature, reconstruction = alignment(own, taught, lessons.weights)
            loss = loss + self.settings.feature_weight * feature
            loss = loss + self.settings.reconstruction_weight * reconstruction
        return loss
