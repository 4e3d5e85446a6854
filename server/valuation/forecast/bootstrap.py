"""Bootstrap resamples of the validation set."""

from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings as bootstrap_weightings
