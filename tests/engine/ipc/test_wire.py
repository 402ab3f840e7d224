import asyncio
import tempfile
from pathlib import Path

import pytest

from engine.ipc import wire


@pytest.mark.parametrize(
    ("method", "cause"),
    [("info", "w0 may be of another version: its info can't be read"), ("gone", "no call 'gone'; there are info")],
)
async def test_a_process_of_another_version_is_a_call_error_that_says_why(method, cause):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too deep for a socket's path
        path = Path(folder, "w0.sock")
        async with await wire.serve(path, {"info": lambda: "no number"}):
            with pytest.raises(wire.CallError, match=cause):
                await asyncio.to_thread(wire.call, path, method, int, 60)
