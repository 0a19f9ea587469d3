"""What every table of settings has in common."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """An immutable table of settings, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
