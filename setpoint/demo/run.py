"""`setpoint demo`: builds the cluster, plays the script against it, and takes everything down again."""

import asyncio
import json
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from intent.cluster.models import DEFAULT_MODEL
from planner.model.notes import site_notes
from setpoint.client.rest import Client
from setpoint.demo import stage
from setpoint.demo.narrator import Narrator
from setpoint.demo.scale import Scale
from setpoint.demo.script import Script
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.lab.network import Lab
from setpoint.processes.machine import free_port
from setpoint.processes.manager import downloaded
from setpoint.serve import running, stop_on_signals
from setpoint.traffic.hints import Hints
from setpoint.traffic.prompts import generated
from setpoint.traffic.traces import read_trace

LONGEST_S = 330.0  # after downloads, with time left to clean up within six minutes
GENERATED_REQUESTS = 1000
TRACE_REQUESTS = 20_000  # read of a recorded trace; the demo sends far fewer


def run(headless: bool, as_json: bool, trace_path: Path | None, hints: Hints, model: str | None) -> int:
    """0 if it ends with every intent met."""
    if not (no_lab := unavailable()):
        enter_user_namespace()
    trace = read_trace(trace_path, hints, TRACE_REQUESTS) if trace_path else generated(0, GENERATED_REQUESTS)
    model = model or DEFAULT_MODEL
    downloaded(model)
    deadline = time.monotonic() + LONGEST_S
    if no_lab:
        _say(f"Only the engine half runs, with no shaped link: {no_lab}")
    _say("Starting a prefill and a decode worker. A first start measures their formats, for about a minute.")
    with stop_on_signals(), ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="setpoint-demo-")))
        lab = None if no_lab else stack.enter_context(Lab(stage.CAPACITY_BIT_S))
        server = stack.enter_context(running(stage.cluster(lab, model), state, "127.0.0.1", 0, free_port()))
        client = stack.enter_context(Client(server.url, server.token))
        scale = Scale.of(server.site, trace)
        for note in site_notes(server.site):
            _say(note)
        _say(
            f"Chat replays {trace.name} at an even pace, with prompts scaled by {scale.chat.prompt_factor:.2g}"
            f" and outputs by {scale.chat.output_factor:.2g}."
        )
        narrator = Narrator(client, _say if headless or as_json else lambda _: None)
        script = Script(server.inference_url, client, lab, scale, narrator, deadline, threading.Event())
        finished = _play(script, in_console=not (headless or as_json))
    _conclude(script, as_json, retell=not (headless or as_json))
    return 0 if narrator.all_hold or not finished else 1


def _play(script: Script, in_console: bool) -> bool:
    """False if the viewer left early."""
    with ThreadPoolExecutor(1, "demo") as thread:
        playing = thread.submit(asyncio.run, script.play())
        try:
            if in_console:
                from tui.app import Console

                Console(script.client, banner=lambda: script.narrator.scene, finished=playing.done).run()
                if not playing.done():
                    return False
            playing.result()
        finally:
            script.stop.set()
    return True


def _conclude(script: Script, as_json: bool, retell: bool) -> None:
    narrator = script.narrator
    for entry in narrator.timeline if retell else ():
        if "event" in entry:
            _say(f"{entry['at_s']:4.0f}s  {entry['event']}")
    ending = ", ".join(f"{name} {state}" for name, state in narrator.states.items()) or "no intent yet"
    _say(f"At the end: {ending}.")
    _say(f"Intents held for {narrator.share_met:.0%} of the time, while {script.served_tokens} tokens were served.")
    if as_json:
        plans = [plan.model_dump(mode="json") for plan in narrator.plans]
        intents = [intent.model_dump(mode="json") for intent in narrator.status.intents]
        print(json.dumps({"plans": plans, "intents": intents, "timeline": narrator.timeline}))


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
