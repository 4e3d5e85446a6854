"""The amalgamation loss: equations 5 to 7."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.model.layers import Outputs
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.server.evidence.amalgamation.batches import DistillationBatch
from fedtally.server.evidence.amalgamation.projectors import Alignment


class AmalgamationLoss(nn.Module):
    def __init__(
        self, teachers: int, tap_shapes: Sequence[Sequence[int]], settings: AmalgamationSettings
    ) -> None:
        super().__init__()
        self._settings = settings
        self.alignments = [Alignment(teachers, shape, settings.width) for shape in tap_shapes]
        self._registered = nn.ModuleList(self.alignments)

    def forward(self, student: Outputs, lesson: DistillationBatch) -> Tensor:
        loss = self.of_predictions(student.logits, lesson.targets)
        for alignment, own, taught in zip(self.alignments, student.taps, lesson.taps, strict=True):
            projected = alignment.student(own.index_select(0, lesson.places))
            gaps = alignment(projected, lesson.teacher, taught)
            loss = loss + self.of_features(gaps * lesson.importance)
        return loss

    def of_predictions(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self._settings.prediction_weight * functional.kl_div(
            logits.float().log_softmax(1), targets, reduction="batchmean", log_target=True
        )

    def of_features(self, gaps: Tensor) -> Tensor:
        """From what an `Alignment` returns, once it is weighted."""
        rules, means = self._settings, gaps.mean(0)
        return rules.feature_weight * means[0] + rules.reconstruction_weight * means[1]
