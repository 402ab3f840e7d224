"""Waiting for something that another thread or process does."""

import asyncio
import time


def eventually(read, holds=bool, within_s=120):
    """The first value of `read` that holds."""
    deadline = time.monotonic() + within_s
    while not holds(value := read()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.05)
    return value


async def until(condition, within_s=30, poll_s=0.005):
    async with asyncio.timeout(within_s):
        while not (result := condition()):
            await asyncio.sleep(poll_s)
    return result
