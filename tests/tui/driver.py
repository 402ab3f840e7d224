"""Runs the console at 80x24, types on it and reads its screen."""

from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.keys import _character_to_key

from tests.support.waiting import until
from tui.app import Console


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    def type(self, *keys):
        """As a terminal delivers a burst, with no wait between the keys."""
        for key in keys:
            self.app.post_message(events.Key(_character_to_key(key), key) if len(key) == 1 else events.Key(key, None))

    async def until(self, condition):
        try:
            await until(condition, poll_s=0.03)
        except TimeoutError:
            pytest.fail(f"it did not happen, and the screen shows\n{self.screen}")

    async def sees(self, *words, without=()):
        def shown():
            screen = self.screen
            return all(word in screen for word in words) and not any(word in screen for word in without)

        await self.until(shown)

    async def settled(self):
        """The screen, once every message has been handled and it has stopped changing."""
        before = None
        while before != self.screen or "q quit" not in before:
            before = self.screen
            await self.pilot.pause(0.1)
        return before


@asynccontextmanager
async def running(api, size=(80, 24), **options):
    app = Console(api, **options)
    async with app.run_test(size=size) as pilot:
        yield Driver(app, pilot)
