"""What round one's report says that checking its forecast costs."""

from fedtally.server.results.base import ResultModel


class RetrainingCost(ResultModel):
    """The cost of the coalitions that are to be retrained, or of two a member if none are."""

    is_planned: bool
    """Whether round one's rules ask for them."""
    trainings: int
    is_everything: bool
    """Whether they are enough to measure every coalition."""
    work: float
    """About how much a member computes for them, as a multiple of its work on the main model."""
    megabytes: float
    """About how much more a member receives in a round. It sends as much back."""
