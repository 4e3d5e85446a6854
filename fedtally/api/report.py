"""The report as a program gets it."""

from fedtally.server.report.page import render_frame
from fedtally.server.results import schema


class Report(schema.Report):
    """The fields of report.json, as attributes. A notebook shows it as the page."""

    @classmethod
    def of(cls, stored: schema.Report) -> "Report":
        """Return a report with the same fields, which can show itself."""
        return cls(**dict(stored))

    def _repr_html_(self) -> str:
        return render_frame(self)
