"""Words how the groups formed, and how good they are."""

from fedtally.common.util.wording import listing, number
from fedtally.server.results.base import Names
from fedtally.server.results.schema import Formation, Move


def move_in_words(move: Move) -> str:
    """Return a sentence on one merge, split or regrouping."""
    if move.kind == "merge":
        return f"Merge: {_list_groups(move.before)} became one group."
    if move.kind == "split":
        return f"Split: {_list_groups(move.before)} became {_list_groups(move.after)}."
    return f"Regrouping: {_list_groups(move.before)} became {_list_groups(move.after)}."


def optimality_gap_in_words(formation: Formation) -> str:
    """Answer whether another partition would net more in total than the report's groups."""
    optimum = formation.optimum
    gap = optimum.total - formation.total
    if optimum.proved and gap <= 0:
        return "No. No other partition has a larger total."
    sentences = ["None were found."]
    if gap > 0:
        relative = f" ({gap / optimum.total:.1%})" if formation.total > 0 else ""
        best = "the best possible" if optimum.proved else "the best found"
        sentences = [f"In total, yes: these groups net {number(gap)} less than {best}{relative}."]
        if formation.order == "pareto":
            beyond = ", beyond what can be chance" if formation.tolerates_losses else ""
            sentences.append(f"Here no member is asked to lose for the others' sake{beyond}.")
    if not optimum.proved:
        sentences.append(
            f"There are too many partitions to try, but none can net more than "
            f"{number(optimum.bound)}."
        )
    return " ".join(sentences)


def _list_groups(groups: tuple[Names, ...]) -> str:
    """List groups by their members, with brackets round a group of several."""
    titles = [names[0] if len(names) == 1 else f"({listing(names)})" for names in groups]
    return listing(titles, most=12)
