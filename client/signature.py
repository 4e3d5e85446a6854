"""The mod that signs each answer of a member that has a key."""

from flwr.app import Context, Message

from fedtally.client.mods import Handler, Mod, SiteFinder
from fedtally.common.protocol.messages import arrays_of
from fedtally.common.protocol.signed_messages import add_signature, claim_about


def signing(site_of: SiteFinder) -> Mod:
    """Return a mod that signs answers. A refusal has no content, and so can't carry a signature."""

    def sign(message: Message, context: Context, handler: Handler) -> Message:
        reply = handler(message, context)
        if reply.has_error():
            return reply
        if key := site_of(message, context).key:
            claim = claim_about(message, reply.content, arrays_of(reply.content))
            add_signature(reply.content, key.sign("answer", claim.signed_bytes()).value)
        return reply

    return sign
