"""Measures a few of the atlas's predicted points on the live gateway."""

import asyncio
from itertools import islice
from statistics import fmean

from planner.api.atlas import Atlas, AtlasPoint
from setpoint.cli.replay import sessions
from setpoint.terminal.output import Failure, say
from setpoint.traffic.load import REQUEST_TIMEOUT_S, closed_loop
from setpoint.traffic.prompts import random_prompts

REQUESTS_EACH = 3


def measure_points(atlas: Atlas, present: AtlasPoint, url: str) -> list[AtlasPoint]:
    """Measures every second predicted point of the formats that are in use."""
    predicted = [point for point in atlas.points if point.kind == "predicted" and point.formats == present.formats]
    return [asyncio.run(_measured(atlas, point, url)) for point in predicted[::2]]


async def _measured(atlas: Atlas, predicted: AtlasPoint, url: str) -> AtlasPoint:
    clients = round(predicted.clients)
    say(f"measuring with {clients} in flight", stderr=True)
    calls = islice(random_prompts(None, atlas.prompt_tokens, atlas.output_tokens), REQUESTS_EACH * clients)
    async with sessions()() as session:
        results = await closed_loop(session, url, "default", calls, REQUEST_TIMEOUT_S, clients)
    if failed := [result for result in results if not result.ok]:
        raise Failure(f"a measuring request failed: {failed[0].error}; --no-measure sends none")
    ttft_s, e2e_s = fmean(result.ttft_s or 0 for result in results), fmean(result.e2e_s for result in results)
    tokens_per_s, usd = clients * atlas.output_tokens / e2e_s, predicted.usd_per_million_tokens
    measured = {
        "kind": "measured",
        "ttft_s": ttft_s,
        "tpot_s": (e2e_s - ttft_s) / (atlas.output_tokens - 1),
        "tokens_per_s": tokens_per_s,
        "usd_per_million_tokens": usd and usd * predicted.tokens_per_s / tokens_per_s,
    }
    return predicted.model_copy(update=measured)
