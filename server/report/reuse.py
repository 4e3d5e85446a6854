"""What a run reused of an earlier one, in words."""

from collections import defaultdict

from fedtally.common.util.wording import counted, listing
from fedtally.server.results.schema import Report


def reuse_in_words(report: Report) -> list[str]:
    """Return sentences on what was reused, and on why the rest was not. None without `--from`."""
    reuse = report.reuse
    if reuse is None:
        return []
    sentences = ["No teacher was reused."]
    if names := reuse.teachers:
        sentences = [f"Reused {counted(len(names), 'teacher')}: {listing(names)}."]
    by_reason = defaultdict(list)
    for name, reason in reuse.why_not_teachers.items():
        by_reason[reason].append(name)
    for reason, members in by_reason.items():
        who = members[0] if len(members) == 1 else f"Each of {listing(members)}"
        sentences.append(f"{who} trained a new teacher, because {reason}.")
    if reuse.why_not_trainings:
        sentences.append(f"No retrained coalition is reused, because {reuse.why_not_trainings}.")
    elif report.retraining:
        total = counted(len(report.retraining.retrained), "retrained coalition")
        sentences.append(f"Reused {reuse.trainings:,} of the {total}.")
    return sentences
