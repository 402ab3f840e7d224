"""Each link's tree of classes, with live rates and drops."""

from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from planner.api.overview import Link, Queue
from tui.text.wording import amount, bar, plain, rate_text, sheet, size_text
from tui.views.view import TableView


class LinkRow(NamedTuple):
    link: Link
    queue: Queue | None  # none at the root


class LinksView(TableView[list[Link], LinkRow]):
    NAME = "links"
    ABOUT = "Each link's classes, with live rates and drops"
    EMPTY = "The cluster has no links. Name one under `links` in the cluster file."
    COLUMNS = ("link", "priority", "sent", "assured", "ceiling", "drops", "delay", "of the link")
    OPTIONAL = ("priority", "delay")

    def fetch(self) -> list[Link]:
        return self.session.api.links()

    def itemize(self, answer: list[Link]) -> dict[str, LinkRow]:
        return {
            f"{link.name}/{queue.name if queue else ''}": LinkRow(link, queue)
            for link in answer
            for queue in (None, *link.classes)
        }

    def row(self, item: LinkRow) -> tuple[Text | str, ...]:
        link, queue = item
        sent = (queue or link).sent_bit_s
        use = bar(sent / max(link.rate_bit_s, 1), 12) if link.up else Text()
        if queue is None:
            live = rate_text(sent) if link.up else Text("✗ down", "bold red")
            drops = _drops(sum(each.dropped_packets for each in link.classes)) if link.up else "-"
            return plain(link.name, "bold"), "", live, "", rate_text(link.rate_bit_s), drops, "", use
        branch = Text.assemble(("└ " if queue is link.classes[-1] else "├ ", "dim"), plain(queue.name))
        limits = (rate_text(queue.assured_bit_s), rate_text(queue.ceiling_bit_s))
        if not link.up:
            return branch, str(queue.priority), "-", *limits, "-", "-", use
        delay = amount("link_delay", queue.delay_s)
        return branch, str(queue.priority), rate_text(sent), *limits, _drops(queue.dropped_packets), delay, use

    def describe(self, item: LinkRow) -> Table:
        link, queue = item
        shape = (
            f"{link.name} on {link.interface}: {rate_text(link.capacity_bit_s)}, shaped to {rate_text(link.rate_bit_s)}"
        )
        sections: dict[str, list[str] | Text] = {
            "Link": [shape],
            "Fault": plain(link.fault or "", "bold red"),
            "Path": Text(f"delivers only {rate_text(link.path_bit_s)}" if link.path_bit_s else "", "bold yellow"),
        }
        if queue:
            sections |= {
                "Class": [f"{queue.name}: priority {queue.priority}, so level {queue.level} for idle bandwidth"],
                "Rates": [f"guaranteed {rate_text(queue.guarantee_bit_s)}, assured {rate_text(queue.assured_bit_s)}"],
                "Queue": [f"{size_text(queue.backlog_bytes)} waiting, loss {amount('packet_loss', queue.loss)}"],
            }
        return sheet(sections)


def _drops(packets: int) -> Text:
    return Text(f"{packets:,}", "bold red" if packets else "")
