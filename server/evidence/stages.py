"""The stages of round one."""

from enum import StrEnum


class Stage(StrEnum):
    """A stage of round one, whose value is the text that the progress display shows."""

    TEACHERS = "Members train their teachers"
    PROBE = "Averaging the teachers"
    AMALGAMATION = "Amalgamating the teachers"
    PROTOTYPES = "Members embed their data"
    JUDGING = "Members judge the models"
    VALUES = "Scoring coalitions"
    GROUPS = "Checking the data and forming groups"
    REPORT = "Writing the report"
