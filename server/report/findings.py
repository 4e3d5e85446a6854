"""What a member's class counts show about its data."""

from fedtally.common.requests import Profile
from fedtally.common.settings import Settings
from fedtally.server.report.model import Finding
from fedtally.server.report.wording import listing


def findings_of(profile: Profile, settings: Settings) -> tuple[Finding, ...]:
    classes, bar = settings.data.classes, settings.privacy.min_class_size
    unseen = tuple(name for name, count in zip(classes, profile.counts, strict=True) if not count)
    if not unseen:
        return ()
    which = f"{len(unseen)} of the {len(classes)} classes ({listing(unseen, most=10)})"
    if profile.examples > sum(profile.counts):
        message = (
            f"It has too few examples, or none, of {which}. For privacy, a class is scored only "
            f"once it has at least {bar}."
        )
        return (Finding(kind="few-examples", classes=unseen, message=message),)
    message = f"It has no examples of {which}, so it can teach the model nothing about them."
    return (Finding(kind="missing-classes", classes=unseen, message=message),)
