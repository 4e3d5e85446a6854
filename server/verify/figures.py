"""Checking the figures on a page that another version of fedtally worded.

A figure is a number as it is printed, a hash, or a member's name where the page marks it as a name.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Final

from pydantic import JsonValue

from fedtally.server.results.schema import Observation, Report

_FIGURE: Final = re.compile(r"[0-9a-f]{64}|[-+]?\d(?:[\d,.]*\d)?%?")
# Other tags leave no gap in the text, so that one can't split a number or put a digit before it.
_BREAKING_TAGS: Final = frozenset({"td", "th", "li", "dt", "dd", "p", "br"})
_NUMBER_FORMATS: Final = (",", ",.0f", ".0f", ".1f", ".0%", ".1%", ".4g")


class Name(str):
    """A member's name as one figure, whatever digits it has."""


@dataclass(frozen=True)
class PageFigures:
    """The figures that one page shows."""

    required: Sequence[str]
    """Names, and texts with figures in them. The page must show them all, in this order."""
    optional: Iterable[str]
    """Texts whose figures it may show anywhere, such as in a sentence that not every run has."""
    names: frozenset[str]
    has_pictures: bool = False
    """Whether it has charts, whose labels are not checked."""
    or_required: Sequence[str] = ()
    """What it may show in place of `required`, if it has a second order."""

    def fault_in(self, page: str) -> str | None:
        """Describe the first figure that the page lacks or can't account for, if there is one."""
        reader = _FigureReader(self.names, self.has_pictures)
        reader.feed(page)
        reader.close()
        shown = list(figures_in(reader.texts))
        fault = self._fault(shown, self.required)
        return None if self.or_required and not self._fault(shown, self.or_required) else fault

    def _fault(self, shown: list[str], texts: Sequence[str]) -> str | None:
        required = list(figures_in(texts))
        optional = {*figures_in(self.optional), *self.names}
        for figure in Counter(shown) - Counter(required):
            if figure not in optional:
                return f"it shows {figure:.64}"
        remaining = iter(shown)
        for figure in required:
            if figure not in remaining:  # which moves `remaining` past it
                return f"it doesn't show {figure} where it should"
        return None


def figures_in(texts: Iterable[str]) -> Iterator[str]:
    """Yield the figures in these texts, in order."""
    for text in texts:
        if isinstance(text, Name):
            yield text
        else:
            yield from _FIGURE.findall(text)


def small_counts(report: Report) -> Iterator[str]:
    """Yield every number that a count of members, classes or columns can be, as in "3 others"."""
    most = max(len(report.members), len(report.classes), len(report.settings.data.columns))
    return (f"{count} {count:,}" for count in range(most + 1))


def unfounded_figures(
    message: str, observations: Iterable[Observation], report: Report
) -> list[str]:
    """Return the figures in a finding's message that none of its observations has."""
    texts = [text for each in observations for text in _as_printed(each.parameters)]
    founded = set(figures_in([*texts, *small_counts(report)]))
    return [figure for figure in figures_in([message]) if figure not in founded]


def _as_printed(value: JsonValue) -> Iterator[str]:
    """Yield each way in which a message may print a parameter."""
    if isinstance(value, dict):
        yield from _as_printed(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _as_printed(item)
    elif isinstance(value, str):
        yield from (value, repr(value))
    elif value is not None:
        yield from (format(value, number_format) for number_format in _NUMBER_FORMATS)


class _FigureReader(HTMLParser):
    """Collects a page's visible text, with a member's name in a <bdi> or <th> as a `Name`."""

    def __init__(self, names: frozenset[str], has_pictures: bool) -> None:
        super().__init__()
        self.texts: list[str] = []
        self._names = names
        self._has_pictures = has_pictures
        self._pending: list[str] = []
        self._open: Counter[str] = Counter()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._open[tag] += 1
        if tag in _BREAKING_TAGS or tag == "bdi":
            self._end_text()

    def handle_endtag(self, tag: str) -> None:
        self._open[tag] = max(0, self._open[tag] - 1)
        if tag in _BREAKING_TAGS or tag == "bdi":
            self._end_text(may_be_a_name=tag in ("bdi", "th"))

    def handle_data(self, data: str) -> None:
        in_picture = self._has_pictures and self._open["figure"] and self._open["svg"]
        if not (in_picture or self._open["style"]):
            self._pending.append(data)

    def close(self) -> None:
        super().close()
        self._end_text()

    def _end_text(self, may_be_a_name: bool = False) -> None:
        text = "".join(self._pending)
        self.texts.append(Name(text) if may_be_a_name and text in self._names else text)
        self._pending = []
