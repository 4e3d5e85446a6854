"""The report as a program gets it."""

from fedtally.server.report.page import render_frame
from fedtally.server.results import schema
from fedtally.server.results.title import UNTITLED, Title
from fedtally.server.run.folder import RunFolder


class Report(schema.Report):
    """The fields of report.json, as attributes. A notebook shows it as the page."""

    _title: Title = UNTITLED

    @classmethod
    def read(cls, folder: RunFolder) -> "Report":
        """Return a run's report, which can show itself."""
        report = cls(**dict(folder.report()))
        report._title = folder.title()
        return report

    def _repr_html_(self) -> str:
        return render_frame(self, self._title)
