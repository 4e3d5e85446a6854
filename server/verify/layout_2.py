"""The figures that pages of layout 2 show: layout 1's under any metric, the recipe and the curves.

Like layout 1, it shares no code with the templates, and what it lists never changes.
"""

from decimal import Decimal

from fedtally.common.study.settings import TrainingSettings
from fedtally.server.verify.layout_1 import Layout1, Texts

# The sentences that define a metric and a point have these.
_IN_DEFINITIONS = "0 0.01 0.5 1 R2"


class Layout2(Layout1):
    """The figures of one report's pages, with each score as people know the study's metric."""

    def _score(self, score: float | None) -> str:
        metric = self.report.metric
        if score is None or self._is_accuracy:
            return super()._score(score)
        if metric.startswith("task:"):  # four significant digits
            return f"{score:z,.{max(0, 3 - Decimal(score).adjusted())}f}"
        return f"{-score if metric == 'log-loss' else score:z,.3f}"

    def _labels(self) -> Texts:
        model = self.report.settings.model
        yield from super()._labels()
        yield from (model.name, model.start, model.loss)
        if not self._is_accuracy:
            yield from (self.report.metric, _IN_DEFINITIONS)

    def _header(self) -> Texts:
        report = self.report
        yield f"{len(report.members):,} {len(report.classes) or ''} {report.judging_examples:,}"

    def _warnings(self) -> Texts:
        report = self.report
        scoring = report.scoring
        if any(report.judging_counts):
            yield from super()._warnings()
        alone = [member.score_alone for member in report.ranked if member.score_alone is not None]
        yield from map(self._score, (scoring.chance_score, max([scoring.score_together, *alone])))

    def _class_counts(self) -> Texts:
        if self.report.settings.data.task_type.has_classes:
            yield from super()._class_counts()

    def _training(self) -> Texts:
        if (training := self.report.training) is None:
            return
        yield from super()._training()
        yield from _recipe(self.report.final_settings.training)
        if not training.curves:
            return
        first = next(iter(training.curves.values()))
        yield f"{first.examples:,} {first.positives:,}"
        for curves in training.curves.values():
            yield f"{curves.auroc:.3f} {curves.average_precision:.3f}"
        yield f"0.500 {first.positives / first.examples:.3f}"

    def _rules_and_guide(self) -> Texts:
        yield from _recipe(self.report.settings.training)
        yield from super()._rules_and_guide()

    def _extractor_accuracy(self) -> Texts:
        if self._is_accuracy and self.report.settings.valuation.space:
            yield from super()._extractor_accuracy()

    @property
    def _is_accuracy(self) -> bool:
        return self.report.metric in ("accuracy", "balanced-accuracy")


def _recipe(recipe: TrainingSettings) -> Texts:
    yield f"{recipe.local_epochs:,} {recipe.batch_size:,} {recipe.learning_rate:g}"
    momentum = recipe.momentum if recipe.optimizer == "sgd" else 0
    server_rate = 0 if recipe.server_optimizer == "average" else recipe.server_learning_rate
    for value in (momentum, recipe.weight_decay, recipe.proximal, server_rate):
        if value:
            yield f"{value:g}"
