"""A draft of a site's map, in which every line is a comment until the site confirms it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Final

from fedtally.common.data.labels import flag_key, indices_among, is_number, label_key, label_text
from fedtally.common.data.missing import is_probably_missing
from fedtally.common.util.wording import listing

_MAX_LINES: Final = 30  # under one heading


@dataclass
class SiteDraft:
    """The lines that a site.toml may need, under the heading of each of its tables."""

    tables: dict[str, list[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = ["\n".join([heading, *lines]) for heading, lines in self.tables.items()]
        return "\n\n".join(parts)

    def add_column(self, own_name: str, study_name: str | None, choices: Sequence[str]) -> None:
        """Add a column that the study doesn't know, with the name that it may have there."""
        self._add("[columns]", own_name, study_name, choices)

    def add_values(self, column: str, written: Iterable[str], known: Sequence[str]) -> None:
        """Add those of a column's values that are not among the study's categories."""
        self._add_unknown(f"[values.{_quoted(column)}]", written, known)

    def add_labels(self, written: Iterable[str], known: Sequence[str]) -> None:
        """Add those of the labels that are not among the study's classes, nor missing."""
        labels = (text for text in written if not is_probably_missing(text))
        self._add_unknown("[labels]", labels, known)

    def _add_unknown(self, heading: str, written: Iterable[str], known: Sequence[str]) -> None:
        distinct = {label_key(text): label_text(text) for text in written if text.strip()}
        texts = sorted(distinct.values())
        indices = indices_among(texts, known)
        # Counted from 1 where the study counts from 0, even the codes that it knows are others.
        may_be_shifted = (
            -1 in indices and len(texts) <= len(known) and all(map(is_number, [*texts, *known]))
        )
        for text, index in zip(texts, indices, strict=True):
            if may_be_shifted:
                self._add(heading, text, None, known)
            elif index < 0 and len(self.tables.get(heading, ())) < _MAX_LINES:
                self._add(heading, text, likely_meaning(text, known), known)

    def _add(self, heading: str, key: str, likely: str | None, choices: Sequence[str]) -> None:
        # Without a likely meaning the line is no valid TOML, so it can't be confirmed unread.
        line = f"# {_quoted(key)} = "
        if likely is None:
            line += f"  # one of {listing([_quoted(choice) for choice in choices], most=12)}"
        else:
            line += _quoted(likely)
        lines = self.tables.setdefault(heading, [])
        if line not in lines and len(lines) < _MAX_LINES:
            lines.append(line)


def likely_meaning(text: str, known: Sequence[str]) -> str | None:
    """Return the one known word that a text may stand for. A code such as 2 suggests none."""
    same_flag = [word for word in known if flag_key(word) == flag_key(text)]
    if same_flag or is_number(text):
        return same_flag[0] if len(same_flag) == 1 else None
    key = label_key(text)
    by_key = {label_key(word): word for word in known if not is_number(word)}
    near = [other for other in by_key if other.startswith(key) or key.startswith(other)]
    near = near or get_close_matches(key, by_key, cutoff=0.8)
    return by_key[near[0]] if len(near) == 1 else None


def _quoted(text: str) -> str:
    """Return a text as a string of TOML, with no character that a terminal would obey."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
