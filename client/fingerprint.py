"""The mod that binds each answer to the data that gave it. See docs/changes.md."""

import logging
import secrets
from pathlib import Path
from typing import Final

from flwr.app import Context, Message

from fedtally.client.deadline import deadline
from fedtally.client.mods import Handler, Mod, SiteFinder, time_allowed
from fedtally.common.errors import InputError
from fedtally.common.protocol.messages import add_fingerprint
from fedtally.common.protocol.requests import Deliver
from fedtally.common.util.files import write_atomically

log = logging.getLogger(__name__)

SALT_FILE: Final = "salt.secret"
SALT_BYTES: Final = 32


class DataChangedError(Exception):
    """A member's data changed while it worked on a request, so its answer is of neither."""


def fingerprinting(site_of: SiteFinder) -> Mod:
    """Return a mod that has each request answered from today's data, and adds its fingerprint."""

    def fingerprint(message: Message, context: Context, handler: Handler) -> Message:
        if message.metadata.message_type == Deliver.message_type:  # which needs no data
            return handler(message, context)
        site = site_of(message, context)
        with deadline(time_allowed(message)):
            before = site.fingerprint()
        reply = handler(message, context)
        if reply.has_error():
            return reply
        # Images and Datasets are read from disk all through the work.
        with deadline(time_allowed(message)):
            if site.fingerprint() != before:
                raise DataChangedError
        add_fingerprint(reply.content, before)
        return reply

    return fingerprint


def lasting_salt(records: Path) -> bytes:
    """Return the salt in a member's folder of records, which is made the first time."""
    path = records / SALT_FILE
    if not path.exists():
        write_atomically(path, secrets.token_bytes(SALT_BYTES), 0o600)
    try:
        salt = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Let this user read it.") from error
    if len(salt) != SALT_BYTES:
        raise InputError(
            f"{path}: this is damaged. Restore it, or delete it: the next run then trains this "
            "member's models again."
        )
    return salt
