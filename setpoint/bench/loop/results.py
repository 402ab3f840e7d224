"""Finished results in a file, so that an interrupted benchmark goes on where it stopped."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from intent.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")


class ResultCache:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        try:
            self._results: dict[str, Any] = dict(json.loads(path.read_bytes())) if path and path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{path} holds no results of this benchmark ({error}); name another file") from None

    def once(self, key: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`work` must return plain JSON."""
        if key not in self._results:
            self._results[key] = work(*args, **kwargs)
            if self._path:
                draft = self._path.with_name(f"{self._path.name}.draft")
                draft.write_text(json.dumps(self._results))
                draft.replace(self._path)
        result: T = self._results[key]
        return result
