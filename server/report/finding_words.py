"""How the pages name, sum up and advise on each kind of finding. docs/findings.md has the kinds."""

from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class FindingWords:
    """The words for one kind of finding."""

    title: str
    summary: str
    """A sentence for the report, with `{}` for the members that have it."""
    remedy: str = ""
    """What a member's statement advises, if anything."""
    fault: str = ""
    """The few words that mark a member's data as broken. None if it has nothing to repair."""


_WORDS: Final = {
    "overlap": FindingWords(
        "Overlap",
        "Examples that judge models seem to be trained on at {}.",
        fault="overlapping records",
    ),
    "label-noise": FindingWords(
        "Label noise",
        "Many labels look wrong at {}.",
        "Correct the wrong labels. They cancel what your right ones teach.",
        fault="wrong labels",
    ),
    "swapped-classes": FindingWords(
        "Swapped classes",
        "Classes look swapped at {}.",
        "Correct the swapped classes. They teach the model to be wrong.",
        fault="swapped classes",
    ),
    # Its own message says what to do, since a survival model is none the worse for it.
    "other-unit": FindingWords(
        "Other unit", "The unit at {} seems not to be the study's.", fault="another unit"
    ),
    "duplicate": FindingWords(
        "Duplicate",
        "The same records seem to be at more than one of {}.",
        fault="duplicate records",
    ),
    "repeats": FindingWords(
        "Repeats", "Many records are repeated at {}.", fault="repeated records"
    ),
    "inconsistent": FindingWords(
        "Inconsistent",
        "What was sent by {} doesn't fit the data declared.",
        fault="inconsistent answers",
    ),
    "own-evaluations": FindingWords(
        "Own evaluations", "The share of {} changes much without its own evaluations."
    ),
    "shift": FindingWords(
        "Shift",
        "The data at {} differs from the data that judges it.",
        "Prepare your data as the data that judges it was, or have data like yours added to that.",
        fault="faulty inputs",
    ),
    "missing-classes": FindingWords("Missing classes", "Some classes are missing at {}."),
    "few-examples": FindingWords(
        "Few examples", "There is too little to check in full at {}. Being small is no fault."
    ),
}


def finding_words(targets: str, has_classes: bool) -> dict[str, FindingWords]:
    """Return each kind's words, the gravest first, for a task whose targets have this name."""
    if has_classes:
        return _WORDS
    return _WORDS | {
        "label-noise": FindingWords(
            f"Noisy {targets}",
            f"Many {targets} look wrong at {{}}.",
            f"Check that your {targets} belong to their examples. Wrong ones teach nothing.",
            fault=f"wrong {targets}",
        ),
        "swapped-classes": FindingWords(
            f"Inverted {targets}",
            f"The {targets} look inverted at {{}}.",
            f"Correct the inverted {targets}. They teach the model to be wrong.",
            fault=f"inverted {targets}",
        ),
    }
