"""The settings of one run of `ssluq assess`."""

import dataclasses
from pathlib import Path

from ssluq import reconstruction
from ssluq.errors import InputError


@dataclasses.dataclass(frozen=True)
class Config(reconstruction.Config):
    """The fields are the command's flags; `ssluq assess --help` describes them."""

    function: tuple[str, ...] = ()
    result: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.function or self.result):
            raise InputError("assess needs a --function=MODULE:NAME or a --result=FILE")
        if self.result and self.second is None:
            raise InputError(
                f"{self.result[0]}: a stored result does not show how much of the input's noise it "
                "kept, so the input cannot score it. Give an independent capture as --second, or "
                "the --function that made it"
            )
        if (self.minutes, self.steps, self.method) == (None,) * 3:
            object.__setattr__(self, "minutes", 0)
