"""The `reuse` key of report.json: what a run with `--from` took of the earlier run."""

from fedtally.server.results.base import Names, ResultModel


class Reuse(ResultModel):
    """What was reused, and why the rest was not. docs/changes.md has the conditions."""

    evidence_hash: str
    """The earlier run's."""
    teachers: Names
    """The members whose teachers were reused."""
    why_not_teachers: dict[str, str]
    """Why each other scored member trained one."""
    trainings: int
    """The number of this report's retrained coalitions that were reused."""
    why_not_trainings: str | None
    """Why none of the earlier run's could be, whoever was in them."""
