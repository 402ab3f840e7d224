import asyncio
from contextlib import asynccontextmanager

import pytest
from textual import events

import tui.app
from tests.support.fake_api import FakeApi, intent, plan, series
from tui.app import create_app


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(tui.app, "REFRESH_S", 0.1)
    monkeypatch.setattr(tui.app, "STALE_AFTER_S", 600)
    intents = [intent("chat"), intent("agents", "violated", 2.4, "queued", value=2)]
    api = FakeApi(intents, [plan(1), plan(2)], [series("chat", [0.4] * 20), series("agents", [2.4] * 20, value=2)])
    yield api
    api.answering.set()


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


async def sees(app, *words):
    try:
        await until(lambda: all(word in screen(app) for word in words))
    except TimeoutError:
        pytest.fail(f"{words} not all in\n{screen(app)}")


def type_fast(app, *keys):
    """As a terminal delivers a burst, with no wait between the keys."""
    for key in keys:
        app.post_message(events.Key("space" if key == " " else key, key if len(key) == 1 else None))


@asynccontextmanager
async def running(api, **options):
    app = create_app(api, **options)
    async with app.run_test(size=(80, 24), notifications=True):
        yield app


async def test_everything_fits_80_by_24_without_colour_and_the_demo_can_end_it(api, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    over = []
    async with running(api, banner=lambda: "A flood arrives", finished=lambda: bool(over)) as app:
        await sees(app, "A flood arrives", "1/2 met", "planner: watching", "✓ met", "✗ violated", "2.4s", "queued")
        await sees(app, "800ms┤", "2s┤", "drift", "llm", "✓ confirmed", "#2 why: Batch", "512 → 32", "q quit")
        await sees(app, "predicted 420ms, measured 470ms")
        over.append(True)
        await until(lambda: app.return_code == 0)


async def test_it_shows_failed_empty_and_stale_states_and_reconnects(api):
    api.intents, api.plan_list, api.series_list, api.failure = [], [], [], "cannot reach it"
    async with running(api) as app:
        await sees(app, "NO CONNECTION", "cannot reach it")
        api.failure = None
        await sees(app, "0/0 met", "Press i to state one", "Each change will be listed")
        api.intents = [intent("chat")]
        await sees(app, "1/1 met")
        api.failure = "gone again"
        await sees(app, "STALE", "gone again", "chat")
        assert "1/1 met" not in screen(app)
        api.failure = None
        await sees(app, "1/1 met")


async def test_a_silent_server_makes_the_data_stale_and_holds_up_no_key(api, monkeypatch):
    async with running(api) as app:
        await sees(app, "1/2 met")
        api.answering.clear()
        monkeypatch.setattr(tui.app, "STALE_AFTER_S", 0.2)
        await sees(app, "STALE")
        type_fast(app, "f", "question_mark")
        await sees(app, "Hold the planner still")
        type_fast(app, "escape")
        await sees(app, "q quit")
        type_fast(app, "q")
        await until(lambda: app.return_code == 0)


async def test_a_sentence_is_questioned_read_back_and_applied_only_on_yes(api):
    async with running(api) as app:
        await sees(app, "1/2 met")
        type_fast(app, "i", *"quick first", "enter")
        await sees(app, "How fast is fast?", "› quick first")
        type_fast(app, *" 800", "enter")
        await sees(app, "chat: ttft p95 <= 800ms", "Assumed: p95")
        type_fast(app, "enter", "n")
        await sees(app, "› quick first 800", "read back")
        assert (api.applied, api.mode) == ([], "auto")
        type_fast(app, "enter")
        await sees(app, "Apply this?")
        type_fast(app, "y")
        await sees(app, "Applied.")
        assert api.applied == ["kind: Intent"]


async def test_keys_act_on_the_chosen_plan_also_after_a_new_one_arrives(api):
    async with running(api) as app:
        await sees(app, "#2 why")
        api.plan_list = [*api.plan_list, plan(3, "pending")]
        await sees(app, "#3 why")
        type_fast(app, "a")
        await sees(app, "Approve this plan?")
        type_fast(app, "y")
        await sees(app, "Plan 3: probation")
        app.clear_notifications()
        type_fast(app, "tab")
        await until(lambda: app.focused is app.live.plans)
        type_fast(app, "down")
        await sees(app, "#2 why")
        api.plan_list = [*api.plan_list, plan(4)]
        await until(lambda: app.live.plans.row_count == 4)
        type_fast(app, "r")
        await sees(app, "Roll this plan back?")
        type_fast(app, "y")
        await sees(app, "Plan 2: rolled back")
        assert [each.outcome for each in api.plan_list] == ["confirmed", "rolled_back", "probation", "confirmed"]
        type_fast(app, "f")
        await sees(app, "│ frozen")
        type_fast(app, "u")
        await sees(app, "│ auto")


async def test_trouble_is_plotted_first_and_then_what_the_operator_chooses(api):
    api.intents = [intent(f"class{index}") for index in range(200)]
    api.series_list = [series(f"class{index}", [0.9 if index == 150 else 0.4]) for index in range(200)]
    async with running(api) as app:
        await sees(app, "class150 ttft p95 <= 800ms")
        type_fast(app, "down", "down", "down")
        await sees(app, "class150 ttft p95 <= 800ms", "class3 ttft p95 <= 800ms")


async def test_text_from_the_server_is_never_markup_or_an_escape(api):
    api.intents = [intent("chat", reason="[/b]\x1b[2J")]
    api.plan_list = [plan(1, rationale="[bold]x[/nope]")]
    async with running(api, banner=lambda: "[/red]") as app:
        await sees(app, "[/b]\\x1b[2J", "[bold]x[/nope]", "[/red]")
        type_fast(app, "enter")
        await sees(app, "Conditions", "Reason      [/b]\\x1b[2J")
