"""What heads a run's report. It is kept in run.json, since no result may depend on it."""

from datetime import date
from typing import Final

from fedtally.server.results.base import ResultModel


class Title(ResultModel):
    """The study's name and the day on which its run began. A run of release 0.1.0 has neither."""

    name: str = ""
    began: date | None = None
    """In UTC."""

    @property
    def day(self) -> str:
        """The date in words, as in "3 March 2025", or nothing."""
        return f"{self.began.day} {self.began:%B %Y}" if self.began else ""


UNTITLED: Final = Title()
