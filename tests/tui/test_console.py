"""The console as a whole: its first view, its health, and how one moves about."""

import tui.poller
from tests.support.fake_api import intent, plan, series
from tests.tui.driver import running


async def test_the_first_view_fits_80_by_24_without_colour_and_the_demo_can_end_it(api, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    over = []
    async with running(api, banner=lambda: "A flood arrives", finished=lambda: bool(over)) as console:
        await console.sees("A flood arrives", "1/2 met", "planner: watching", "✓ met", "✗ violated", "2.4s", "queued")
        await console.sees("800ms┤", "2s┤", "drift", "llm", "✓ confirmed", "#2 why: Batch", "512 → 32", "q quit")
        await console.sees("predicted 420ms, measured 470ms", "› Press i")
        styles = {
            part.style for strip in console.app.screen._compositor.render_strips() for part in strip if part.style
        }
        assert all(colour.is_default for style in styles for colour in (style.color, style.bgcolor) if colour)
        assert any(style.reverse for style in styles)
        over.append(True)
        await console.until(lambda: console.app.return_code == 0)


async def test_it_shows_failed_and_stale_states_and_reconnects(api):
    api.failures["all"] = "cannot reach it"
    async with running(api) as console:
        await console.sees("NO CONNECTION", "cannot reach it")
        api.failures.clear()
        await console.sees("1/2 met", "800ms┤", without=["cannot reach it"])
        api.failures["all"] = "gone again"
        await console.sees("STALE", "gone again", "chat", without=["1/2 met"])
        api.failures.clear()
        await console.sees("1/2 met", without=["STALE"])


async def test_each_view_says_when_it_is_empty_and_when_its_own_route_fails(api):
    api.empty()
    async with running(api) as console:
        await console.sees("0/0 met", "No intents yet", "Each change will be listed")
        for key, call, empty in (
            ("3", "plans", "No plans yet"),
            ("4", "workers", "has no workers"),
            ("5", "links", "has no links"),
        ):
            api.failures[call] = f"no {call} route"
            console.type(key)
            await console.sees(f"FAILED, trying again: no {call} route", "0/0 met", without=[empty])
            api.failures.clear()
            await console.sees(empty, without=["FAILED"])
        api.failures["links"] = "broken"
        await console.sees("STALE for", "broken", "0/0 met")


async def test_the_atlas_is_computed_when_it_is_opened_or_reloaded_and_not_every_second(api):
    async with running(api) as console:
        await console.sees("1/2 met")
        assert api.atlases == 0
        console.type("8")
        await console.sees("on the frontier")
        for mode in ("advise", "frozen"):
            api.mode = mode
            await console.sees(mode)
        assert api.atlases == 1
        console.type("ctrl+r")
        await console.until(lambda: api.atlases == 2)


async def test_a_silent_server_makes_the_data_stale_and_holds_up_no_key(api, brisk_and_in_utc):
    async with running(api) as console:
        await console.sees("1/2 met")
        api.answering.clear()
        brisk_and_in_utc.setattr(tui.poller, "STALE_AFTER_S", 0.2)
        await console.sees("STALE")
        console.type("e")
        await console.sees("Edit agents", "Loading…")
        console.type("escape", "?")
        await console.sees("Stop the planner from making")
        console.type("escape", "q")
        await console.until(lambda: console.app.return_code == 0)


async def test_of_200_intents_trouble_comes_first_and_only_a_few_series_are_fetched(api):
    api.intent_list = [intent(f"class{index}", "violated" if index == 150 else "met") for index in range(200)]
    api.series_list = [series(f"class{index}", [0.9 if index == 150 else 0.4]) for index in range(200)]
    async with running(api) as console:
        await console.sees("class150  ✗ violated", "class150 ttft p95 <= 800ms")
        api.intent_list = [intent(f"class{index}") for index in range(200)]
        await console.sees("200/200 met", "class150 ttft p95 <= 800ms")
        console.type("G")
        await console.sees("class150 ttft p95 <= 800ms", "class199 ttft p95 <= 800ms")
    assert max(len(names) for _, names in api.plotted) == 12


async def test_the_cursor_stays_on_its_intent_when_rows_move_come_and_go(api):
    async with running(api) as console:
        console.type("2")
        await console.sees("agents ttft p95 <= 2s", "error budget: ·········· spent")
        api.intent_list = [intent("a", "violated"), intent("agents", reason="mended"), intent("b", "infeasible")]
        await console.sees("why: mended", without=["chat  "])
        names = [line.split()[0] for line in (await console.settled()).splitlines()[3:6]]
        assert names == ["a", "b", "agents"]
        api.intent_list = [*api.intent_list[:2], intent("b", "infeasible", observed=7)]
        await console.sees("! infeasible  ttft p95   7s")
        console.type("t")
        await console.sees("-10m")
        await console.until(lambda: api.plotted[-1] == (600, ["agents"]))


async def test_a_filter_narrows_as_it_is_typed_and_escape_clears_it(api):
    async with running(api) as console:
        await console.sees("1/2 met")
        console.type("/", *"TTFT !viol")
        await console.sees("1 of 2 rows", "chat", without=["agents"])
        console.type("enter")
        await console.sees("1 of 2 rows", "q quit")
        console.type("escape")
        await console.sees("agents", without=["of 2 rows"])


async def test_the_palette_reaches_views_intents_and_commands_however_fast_it_is_typed(api):
    async with running(api) as console:
        await console.sees("1/2 met")
        for typed, shown in (("wrk", "int8"), ("chat", "error budget: ■■■■■■■■·· 80%"), ("zzz", 'no command "zzz"')):
            console.type(":", *typed, "enter")
            await console.sees(shown, "q quit")
        console.type(":", *"freeze", "enter")
        await console.sees("Freeze the planner?")


async def test_text_from_the_server_is_never_markup_or_an_escape(api):
    nasty, spelled = "[/b]\x1b[2J", "[/b]\\x1b[2J"
    api.intent_list = [intent("chat", reason=nasty)]
    api.plan_list = [plan(1, rationale="[bold]x[/nope]")]
    api.worker_list = [api.worker_list[0].model_copy(update={"name": nasty, "role": nasty})]
    api.link_list = [api.link_list[0].model_copy(update={"fault": nasty})]
    api.event_list = [api.event_list[0].model_copy(update={"message": nasty})]
    async with running(api, banner=lambda: "[/red]") as console:
        await console.sees(spelled, "[bold]x[/nope]", "[/red]")
        console.type("enter")
        await console.sees("Conditions", f"Reason      {spelled}")
        console.type("escape")
        for key, beside in (("4", "Formats"), ("5", "Fault"), ("6", "message")):
            console.type(key)
            await console.sees(spelled, beside, without=["\x1b"])


async def test_one_key_on_a_violated_intent_shows_why(api):
    async with running(api) as console:
        await console.sees("w why")
        console.type("w")
        await console.sees("40 requests", 'noisy_tenant: Tenant "[bold]x" holds 90%.', "Cap each tenant.", "queue")
