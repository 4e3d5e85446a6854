"""What each request carries to a member that has no kit."""

from typing import Final, Self

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import BaseModel

from fedtally.common.study.settings import Settings

_KEY: Final = "fedtally"
_OWN: Final = "own."


class StudyEnvelope(BaseModel, frozen=True):
    settings: Settings
    task_digest: str
    validation_digest: str
    message_type: str
    """Of the app's own request to train."""
    arrays_key: str
    """Under which that request has the model."""

    def records(self, own: RecordDict) -> RecordDict:
        """`own` is the content of that request."""
        records = RecordDict({_KEY: ConfigRecord({"json": self.model_dump_json()})})
        records.update({f"{_OWN}{key}": own[key] for key in own if key != self.arrays_key})
        return records

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls.model_validate_json(str(message.content.config_records[_KEY]["json"]))


def own_records(message: Message) -> RecordDict:
    content = message.content
    return RecordDict({k.removeprefix(_OWN): content[k] for k in content if k.startswith(_OWN)})
