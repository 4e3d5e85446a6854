"""The groups' story in plain words."""

from fedtally.common.util.wording import figure, listing
from fedtally.server.results.schema import Formation, Move, Names, Prospects


def move_in_words(move: Move) -> str:
    if move.kind == "merge":
        return f"Merge: {_groups(move.before)} became one group."
    if move.kind == "split":
        return f"Split: {_groups(move.before)} became {_groups(move.after)}."
    return f"Regrouping: {_groups(move.before)} became {_groups(move.after)}."


def distance_in_words(formation: Formation) -> str:
    optimum, gap = formation.optimum, formation.optimum.total - formation.total
    if optimum.proved and gap <= 0:
        return "No. No other partition has a larger total."
    sentences = ["None were found."]
    if gap > 0:
        part = f" ({gap / optimum.total:.1%})" if formation.total > 0 else ""
        best = "the best possible" if optimum.proved else "the best found"
        sentences = [f"In total, yes: these groups net {figure(gap)} less than {best}{part}."]
        if formation.order == "pareto":
            sentences.append("Here no member is asked to lose for the others' sake.")
    if not optimum.proved:
        sentences.append(
            f"There are too many partitions to try, but none can net more than "
            f"{figure(optimum.bound)}."
        )
    return " ".join(sentences)


def worth_joining(prospects: Prospects) -> str:
    in_group, with_everyone = (
        each.net > prospects.alone.net for each in (prospects.in_group, prospects.with_everyone)
    )
    if in_group:
        return "Yes" if with_everyone else "Its group only"
    return "With everyone" if with_everyone else "No"


def _groups(groups: tuple[Names, ...]) -> str:
    return listing([names[0] if len(names) == 1 else f"({listing(names)})" for names in groups], 12)
