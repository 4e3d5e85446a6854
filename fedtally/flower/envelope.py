"""What each request carries to a member that has no kit."""

from typing import Final, Self

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import BaseModel

from fedtally.common.study.settings import Settings

_ENVELOPE_KEY: Final = "fedtally"
_APP_PREFIX: Final = "own."


class StudyEnvelope(BaseModel, frozen=True):
    """The study, and the form of the app's own request to train, as sent with each request."""

    settings: Settings
    task_digest: str
    validation_digest: str
    message_type: str
    """The type of the app's own request to train."""
    arrays_key: str
    """The key under which that request holds the model."""

    def records(self, app_request: RecordDict) -> RecordDict:
        """Return what a request carries: this envelope, and the app's records but its model."""
        records = RecordDict({_ENVELOPE_KEY: ConfigRecord({"json": self.model_dump_json()})})
        for key, record in app_request.items():
            if key != self.arrays_key:
                records[f"{_APP_PREFIX}{key}"] = record
        return records

    @classmethod
    def of(cls, message: Message) -> Self:
        """Return the envelope that a message carries."""
        return cls.model_validate_json(str(message.content.config_records[_ENVELOPE_KEY]["json"]))


def app_records(message: Message) -> RecordDict:
    """Return the records of the app's own request that a message carries, under their old keys."""
    return RecordDict(
        {
            key.removeprefix(_APP_PREFIX): record
            for key, record in message.content.items()
            if key.startswith(_APP_PREFIX)
        }
    )
