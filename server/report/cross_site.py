"""Lays out the cross-site matrix and each site's training curve."""

from dataclasses import dataclass
from statistics import median
from typing import Final, Self

from fedtally.common.util.wording import group_title
from fedtally.server.report.scores import ScoreWords
from fedtally.server.results.schema import Member, Report

MAX_SITES_IN_A_TABLE: Final = 10
"""With more, the matrix is a picture, and a table sums up each row."""

# The box that a site's curve is drawn in, in the units of its SVG.
_WIDTH: Final = 100
_HEIGHT: Final = 50


@dataclass(frozen=True)
class MatrixRow:
    """One model's scores on each site's holdout."""

    title: str
    scores: list[float | None]
    shades: list[float | None]
    """From 0 for a site's worst model to 1 for its best, since holdouts differ in difficulty."""
    home: int | None
    """The column of a teacher's own site."""

    @property
    def elsewhere(self) -> list[float]:
        """Its scores at all sites but its own."""
        return [s for site, s in enumerate(self.scores) if s is not None and site != self.home]

    @property
    def summary(self) -> list[float | None]:
        """Its score at home, and its median and its worst elsewhere."""
        at_home = None if self.home is None else self.scores[self.home]
        if not self.elsewhere:
            return [at_home, None, None]
        return [at_home, median(self.elsewhere), min(self.elsewhere)]


@dataclass(frozen=True)
class Matrix:
    """The cross-site matrix, with members in the order of their shares."""

    sites: list[str]
    rows: list[MatrixRow]
    """The teachers that any site judged, and then the final models."""

    @classmethod
    def of(cls, report: Report) -> Self | None:
        """Return a report's matrix, if it has one."""
        if (cross_site := report.cross_site) is None:
            return None
        rank = {member.name: index for index, member in enumerate(report.ranked)}
        sites = sorted(cross_site.sites, key=rank.__getitem__)
        columns = [cross_site.sites.index(site) for site in sites]
        models = sorted(
            (m for m in cross_site.models if any(score is not None for score in m.scores)),
            key=lambda m: rank[m.members[0]] if m.kind == "teacher" else len(rank),
        )
        table = [[model.scores[column] for column in columns] for model in models]
        shades = zip(*map(_shades, zip(*table, strict=True)), strict=True)
        rows = []
        for model, scores, shaded in zip(models, table, shades, strict=True):
            name = model.members[0]
            if model.kind == "teacher":
                home = sites.index(name) if name in sites else None
                rows.append(MatrixRow(name, scores, list(shaded), home))
            else:
                rows.append(
                    MatrixRow(_final_title(model.members, report), scores, list(shaded), None)
                )
        return cls(sites, rows)

    @property
    def is_large(self) -> bool:
        """Whether it has too many sites to print each score."""
        return len(self.sites) > MAX_SITES_IN_A_TABLE


@dataclass(frozen=True)
class SiteCurve:
    """The score of a member's model on its own holdout, round by round."""

    name: str
    last: float
    alone: float
    path: str
    """The points of an SVG polyline."""
    alone_height: float
    bottom: float
    top: float
    """The scores at the box's lower and upper edge."""

    @classmethod
    def of(cls, member: Member, report: Report, words: ScoreWords) -> Self | None:
        """Return a member's curve, if it judged any of the later rounds."""
        history = report.training.history if report.training else ()
        scores = {
            r.round: r.own_scores[member.name] for r in history if member.name in r.own_scores
        }
        if not scores or member.own is None:
            return None
        alone = member.own.alone.score
        bottom, *_, top = sorted([alone, *scores.values()], key=words.as_known)

        def height(score: float) -> float:
            return round(_HEIGHT * ((top - score) / (top - bottom) if top != bottom else 0.5), 1)

        steps = max(1, history[-1].round - 1)
        corners = [f"{_WIDTH * (r - 1) / steps:.1f},{height(score)}" for r, score in scores.items()]
        # The last one twice, so that a single round still draws a dot.
        path = " ".join([*corners, corners[-1]])
        return cls(member.name, scores[max(scores)], alone, path, height(alone), bottom, top)


def _shades(scores: tuple[float | None, ...]) -> list[float | None]:
    known = [score for score in scores if score is not None]
    low, high = min(known, default=0), max(known, default=0)
    return [None if s is None else (s - low) / (high - low) if high > low else 0.5 for s in scores]


def _final_title(members: tuple[str, ...], report: Report) -> str:
    labels = [group.label for group in report.groups if set(group.members) == set(members)]
    if len(members) == len(report.ranked) or not labels:
        return "Final model"
    return f"{group_title(labels[0])}'s final model"
