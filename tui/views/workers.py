"""Each worker's batch, formats, tiers and hit rate."""

from rich.table import Table
from rich.text import Text

from planner.api.overview import Tier, Worker
from tui.text.external_workers import external_worker_lines
from tui.text.wording import amount, bar, gauge, grid, knob_value, plain, share, sheet, size_text, time_text
from tui.views.view import TableView


class WorkersView(TableView[list[Worker], Worker]):
    NAME = "workers"
    ABOUT = "Batch, formats, tiers and hit rate of each worker"
    EMPTY = "The cluster has no workers."
    COLUMNS = ("worker", "state", "role", "device", "batch", "queue", "tokens/s", "weights", "hits", "busy")
    OPTIONAL = ("device", "tokens/s", "role")

    def fetch(self) -> list[Worker]:
        return self.session.api.workers()

    def itemize(self, answer: list[Worker]) -> dict[str, Worker]:
        return {worker.name: worker for worker in answer}

    def row(self, item: Worker) -> tuple[Text | str, ...]:
        name, weights = plain(item.name, "bold"), knob_value(item.formats.get("weights"))
        if item.model:
            name.append_text(plain(f" {item.model}", "dim not bold"))
        device = item.backend if item.external else item.device
        if not item.up:
            state = Text("- off", "dim") if item.is_stopped_spare else Text("✗ down", "bold red")
            return name, state, item.role, device, "-", "-", "-", weights, "-", "-"
        load = (f"{item.running}/{item.max_running}", str(item.waiting), f"{item.tokens_per_s:.0f}")
        busy = gauge(item.busy)
        return name, Text("✓ up", "green"), item.role, device, *load, weights, share(item.hit_rate), busy

    def describe(self, item: Worker) -> Table:
        batch = f"{item.running} running of at most {item.max_running}, {item.waiting} waiting"
        steps = f"at most {item.token_budget:,} tokens"
        if item.step_tokens is not None:
            steps += f"; lately {item.step_tokens:.0f} in {time_text(item.step_s)}"
        formats = [f"{knob} {knob_value(value)}" for knob, value in item.formats.items() if value is not None]
        classes: list[tuple[Text | str, ...]] = [
            (
                each.name,
                *map(str, (each.priority, each.running, each.waiting)),
                size_text(each.kv_bytes),
                gauge(each.busy),
            )
            for each in item.classes
        ]
        if item.external:
            by_class = grid(("class", "priority", "running", "waiting", "busy"), [row[:4] + row[5:] for row in classes])
            lines = {name: [line] for name, line in external_worker_lines(item).items()}
            return sheet({**lines, "Batch": [batch], "Steps": [steps], "Classes": by_class})
        place = f"{item.device} of {item.node}" if item.node else item.device
        return sheet(
            {
                "Worker": [f"{item.name}: {item.backend} on {place}, {size_text(item.memory_bytes)} held"],
                "Batch": [f"{batch}, {item.preemptions} preempted"],
                "Steps": [steps],
                "Formats": [f"{', '.join(formats)}; quality loss {amount('quality_loss', item.quality_loss)}"],
                "Tiers": Text("\n").join(map(_tier, item.tiers)),
                "Hit rate": [f"{share(item.hit_rate)} of prompt tokens" if item.hit_rate is not None else ""],
                "Classes": grid(("class", "priority", "running", "waiting", "KV", "busy"), classes),
            }
        )


def _tier(tier: Tier) -> Text:
    name, used, size = plain(f"{tier.name:<7}"), tier.used_bytes, tier.size_bytes
    if not size:
        return Text.assemble(name, ("off", "dim"))
    return Text.assemble(name, bar((used or 0) / size), f" {size_text(used)} of {size_text(size)}")
