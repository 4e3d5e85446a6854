"""Every answer of a member's that the evidence rests on, and which signed claims vouch for it."""

from dataclasses import dataclass

from pydantic import JsonValue

from fedtally.common.protocol.claims import Claim
from fedtally.common.protocol.receipts import AnswerKind, hash_of_arrays, kind_of
from fedtally.common.protocol.requests import Embed, Evaluate, Personalise, ProfileQuery, Train
from fedtally.common.study.rules import changes_between, hash_of, used_values
from fedtally.server.evidence.schema import Evidence

_MESSAGE_TYPES: dict[AnswerKind, tuple[str, ...]] = {
    "counts": (ProfileQuery.message_type,),
    "teacher": (Train.message_type,),
    "prototypes": (Embed.message_type,),
    "evaluation": (Evaluate.message_type, Personalise.message_type),
}


@dataclass(frozen=True)
class UsedAnswer:
    """One answer, as the evidence has it."""

    member: str
    kind: AnswerKind
    sha256: str
    request: dict[str, JsonValue]

    def is_claimed_by(self, claim: Claim, evidence: Evidence) -> bool:
        """Tell whether a claim is of this answer to this request, on the evidence's terms."""
        metadata = evidence.metadata
        if (
            claim.message_type not in _MESSAGE_TYPES[self.kind]
            or (claim.answer_sha256, claim.request) != (self.sha256, self.request)
            or metadata.fingerprints.get(self.member) not in (claim.fingerprint, None)
        ):
            return False
        if self.kind == "teacher" and _is_reused(self.member, evidence):
            return True  # the earlier run may have been of another study
        if claim.study_hash != hash_of(metadata.agreed):
            return False
        # A resumed run may change its plan after a teacher, and before trained models are judged.
        changes = used_values(changes_between(metadata.agreed, metadata.rules))
        return self.kind in ("teacher", "evaluation") or claim.changes == changes


def _is_reused(name: str, evidence: Evidence) -> bool:
    """Tell whether the evidence, and so the report, says that this teacher is an earlier run's."""
    reuse = evidence.metadata.reuse
    return reuse is not None and (name, None) in reuse.why_not_teachers.items()


def used_answers(evidence: Evidence, name: str) -> list[UsedAnswer]:
    """Return a scored member's answers, with all its judgements, in receipts or not."""
    requests = evidence.metadata.requests[name]
    of_round_one = [
        UsedAnswer(name, kind_of(key), sha256, requests[key])
        for key, sha256 in evidence.sent_by(name).items()
        if kind_of(key) != "evaluation"
    ]
    evaluations = [
        UsedAnswer(name, "evaluation", hash_of_arrays(answer.arrays), answer.request)
        for answer in evidence.all_judgements.answers.get(name, ())
    ]
    return of_round_one + evaluations
