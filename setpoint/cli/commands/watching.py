"""Commands that show a server's workers, links and events."""

import json
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from intent.errors import InputError
from planner.api.overview import Event, Link, Worker
from setpoint.client.rest import ApiError, Client
from setpoint.terminal.options import Json, Limit, Since, Until
from setpoint.terminal.output import moment, print_json, print_result, say, table
from tui.text.external_workers import external_worker_lines
from tui.text.wording import rate_text, share, size_text

RECONNECT_S = 2.0


def workers(client: Client, as_json: Json = False) -> None:
    """Show each worker's batch, formats, tiers and hit rate.

    Examples:
      setpoint workers
    """
    found = client.workers()
    headings = ("worker", "role", "state", "running", "waiting", "busy", "hits", "formats", "tiers")
    if as_json:
        print_json({"workers": found})
    else:
        say(table(headings, map(_worker_row, found), "The cluster has no workers."))
        for worker in found:
            say(*(f"{worker.name}: {name.lower()}: {line}" for name, line in external_worker_lines(worker).items()))


def links(client: Client, as_json: Json = False) -> None:
    """Show each link's classes, with their rates and drops.

    Examples:
      setpoint links
    """
    found = client.links()
    if as_json:
        print_json({"links": found})
        return
    for link in found:
        health = link.fault or ("up" if link.up else "its agent does not answer")
        say(f"{link.name} ({link.interface}): {rate_text(link.sent_bit_s)} of {rate_text(link.rate_bit_s)}; {health}")
        say(table(("class", "priority", "assured", "ceiling", "sent", "backlog", "drops"), _queue_rows(link)))
    if not found:
        say("The cluster has no links.")


def events(
    client: Client,
    limit: Limit = 50,
    since: Since = None,
    until: Until = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on with new ones; with --json, one a line.")] = False,
    as_json: Json = False,
) -> None:
    """List the latest events, oldest first.

    Examples:
      setpoint events --limit 20
      setpoint events --follow
    """
    if follow and until:
        raise InputError("--follow has no end, so it cannot go with --until; leave one out")
    latest = client.events(limit=1)
    found = client.events(limit=limit, since=since, until=until)
    if follow:
        for event in _followed(client, found[0].id - 1 if found else latest[0].id if latest else 0):
            if as_json:
                print(json.dumps(event.model_dump(mode="json")), flush=True)
            else:
                say(_line(event))
    nothing = "No events in that time." if since or until else "No events yet."
    print_result(as_json, {"events": found}, *map(_line, found) if found else [nothing])


def _followed(client: Client, after: int) -> Iterator[Event]:
    """The events after the id `after`, for ever. It reconnects when the server restarts, and misses none."""
    while True:
        try:
            for event in client.follow(after):
                after = event.id
                yield event
        except ApiError as error:
            if error.status is not None:
                raise
        time.sleep(RECONNECT_S)


def _line(event: Event) -> str:
    return f"{moment(event.at)}  {event.kind:8} {event.message}"


def _worker_row(worker: Worker) -> tuple[str, ...]:
    tiers = [
        f"{tier.name} {size_text(tier.used_bytes)} of {size_text(tier.size_bytes)}"
        for tier in worker.tiers
        if tier.size_bytes
    ]
    name = f"{worker.name} ({worker.model})" if worker.model else worker.name
    return (
        f"{name} on {worker.node}" if worker.node else name,
        worker.role,
        "up" if worker.up else "out" if worker.external else "stopped" if worker.is_stopped_spare else "silent",
        f"{worker.running}/{worker.max_running}",
        str(worker.waiting),
        share(worker.busy),
        share(worker.hit_rate),
        worker.backend if worker.external else f"{worker.formats.get('weights')}, KV {worker.formats.get('kv_format')}",
        "\n".join(tiers),
    )


def _queue_rows(link: Link) -> Iterator[tuple[str, ...]]:
    for queue in link.classes:
        rates = map(rate_text, (queue.assured_bit_s, queue.ceiling_bit_s, queue.sent_bit_s))
        yield queue.name, str(queue.priority), *rates, size_text(queue.backlog_bytes), str(queue.dropped_packets)
