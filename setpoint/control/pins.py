"""The cluster file's `pin`: worker knobs that the planner must leave alone."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from engine.knobs import WorkerKnobs

PINNABLE = tuple(name for name in WorkerKnobs.model_fields if name != "classes")


def check_pin(pin: dict[str, Any]) -> None:
    """Raises ValueError for a knob that does not exist or a value that it does not take."""
    for name in pin:
        if name not in PINNABLE:
            close = get_close_matches(str(name).lower(), PINNABLE, 1)
            way_out = f"did you mean {close[0]}?" if close else f"pin one of {', '.join(PINNABLE)}"
            raise ValueError(f'"{name}" is not a knob; {way_out}')
    try:
        WorkerKnobs.model_validate(pin)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f'{first["loc"][0]} cannot be "{first["input"]}": {first["msg"].lower()}') from None
