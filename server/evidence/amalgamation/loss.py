"""The amalgamation loss: SPACE's equations 5 to 7."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fedtally.common.model.layers import Outputs
from fedtally.common.study.settings import AmalgamationSettings
from fedtally.server.evidence.amalgamation.batches import DistillationBatch
from fedtally.server.evidence.amalgamation.projectors import Alignment


class AmalgamationLoss(nn.Module):
    """The student's loss. Its parameters are the projectors, which train with the student."""

    def __init__(
        self, teachers: int, tap_shapes: Sequence[Sequence[int]], settings: AmalgamationSettings
    ) -> None:
        super().__init__()
        self._settings = settings
        self.alignments = [Alignment(teachers, shape, settings.width) for shape in tap_shapes]
        """One for each tap. A plain list keeps its items' type, which a `ModuleList` loses."""
        self._registered = nn.ModuleList(self.alignments)

    def forward(self, student: Outputs, batch: DistillationBatch) -> Tensor:
        """Return one step's loss: equation 7 on its whole batch, and 5 and 6 on its draws."""
        loss = self.of_predictions(student.logits, batch.targets)
        taps = zip(self.alignments, student.taps, batch.teacher_taps, strict=True)
        for alignment, student_tap, teacher_tap in taps:
            projected = alignment.student(student_tap.index_select(0, batch.drawn_indices))
            distances = alignment(projected, batch.teacher, teacher_tap)
            loss = loss + self.of_features(distances * batch.importance)
        return loss

    def of_predictions(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the KL term (equation 7), from the best teachers' log-probabilities.

        Both arguments are examples x classes.
        """
        return self._settings.prediction_weight * functional.kl_div(
            logits.float().log_softmax(1), targets, reduction="batchmean", log_target=True
        )

    def of_features(self, distances: Tensor) -> Tensor:
        """Return the feature and reconstruction terms (equations 5 and 6), summed.

        `distances` is examples x 2: what an `Alignment` returns, with each example weighted.
        """
        feature_loss, reconstruction_loss = distances.mean(0).unbind()
        return (
            self._settings.feature_weight * feature_loss
            + self._settings.reconstruction_weight * reconstruction_loss
        )
