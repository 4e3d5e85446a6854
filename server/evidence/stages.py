"""The stages of round one, as its progress names them."""

from enum import StrEnum


class Stage(StrEnum):
    TEACHERS = "Members train their teachers"
    AMALGAMATION = "Amalgamating the teachers"
    PROBE = "Averaging the teachers"
    PROTOTYPES = "Members embed their data"
    VALUES = "Scoring coalitions"
    GROUPS = "Checking the data and forming groups"
    REPORT = "Writing the report"
