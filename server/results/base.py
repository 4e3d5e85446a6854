"""What every part of the results builds on."""

from pydantic import BaseModel, ConfigDict

Names = tuple[str, ...]


class ResultModel(BaseModel):
    """The base of every part of the results: frozen, and with only finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
