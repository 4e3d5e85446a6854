"""Putting one request to a member's ClientApp."""

import json

from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict

from fedtally.client.app import client_app
from fedtally.common.protocol.messages import TERMS, pack, to_record
from fedtally.common.protocol.versions import PROTOCOL_VERSION


def ask(site, request, more_fields=None, arrays=None, **other_terms):
    """Return the site's reply, with `more_fields` in the request's body."""
    content = pack(request, to_record(arrays or {}))
    body = json.loads(content["body"]["json"]) | (more_fields or {})
    content["body"] = ConfigRecord({"json": json.dumps(body)})
    terms = {"protocol": PROTOCOL_VERSION, "study": site.pinned_hash, "changes": "{}"}
    content[TERMS] = ConfigRecord(terms | {"deadline": 600.0} | other_terms)
    message = Message(
        content, metadata=Metadata(1, "1", 1, 2, "", "", 0, 600, request.message_type)
    )
    return client_app(lambda _: site)(message, Context(1, 2, {}, RecordDict(), {}))
