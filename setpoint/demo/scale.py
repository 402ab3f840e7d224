"""The demo's load and intents, sized to the speed that this machine's workers measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from engine.scheduler.step_time import fit
from planner.model.site import Site
from setpoint.demo.stage import CAPACITY_BIT_S
from setpoint.traffic.prompts import TimedPrompt, Workload, scaled
from setpoint.traffic.traces import Trace

BACKUP_PORT = 873
QUALITY_BUDGET = 0.01
CHAT_PREFILL_S, BATCH_PREFILL_S = 0.1, 1.0
CHAT_OUTPUT_TOKENS, BATCH_OUTPUT_TOKENS = 8, 32
TARGET_OVER_IDLE = 2.5
BATCH_FLOOR = 0.2  # of what the prefill worker could give it alone

_INTENT = "apiVersion: setpoint/v1\nkind: Intent\nmetadata: {{name: {name}}}\nspec:\n  window: {window_s}s\n{spec}"


@dataclass(frozen=True)
class Scale:
    chat: Workload
    batch_tokens: int
    prefill_tokens_s: float

    @classmethod
    def of(cls, site: Site, trace: Trace) -> "Scale":
        """Sized to the fastest format within the quality budget, which the planner can be expected to find."""
        allowed = (each for each in site.workers["p0"].profiles if each.quality_loss <= QUALITY_BUDGET)
        speed = 256 / min(fit(tuple(profile.steps)).prefill_s(256) for profile in allowed)
        chat_tokens = min(max(round(speed * CHAT_PREFILL_S), 16), 48)
        batch_tokens = min(max(round(speed * BATCH_PREFILL_S), 128), 640)
        return cls(scaled(trace, chat_tokens, CHAT_OUTPUT_TOKENS), batch_tokens, speed)

    def chat_calls(self, every_s: float) -> Iterator[TimedPrompt]:
        """The trace's prompts in their order, at an even pace."""
        return (call._replace(arrival_s=index * every_s) for index, call in enumerate(cycle(self.chat)))

    def budget(self) -> str:
        return _INTENT.format(
            name="default", window_s=30, spec=f"  objectives: [quality_loss <= {QUALITY_BUDGET:.0%}]\n"
        )

    def intents(self, idle_ttft_s: float, every_s: float, with_link: bool) -> str:
        target_ms = round(TARGET_OVER_IDLE * idle_ttft_s * 100) * 10
        specs = {
            "chat": f"  text: Chat is high priority, and its p95 time to first token must stay under {target_ms} ms.\n"
        }
        if with_link:
            match, cap = f"{{port: {BACKUP_PORT}, protocol: tcp}}", f"{CAPACITY_BIT_S * 0.8 / 1e6:.0f}Mbit/s"
            specs["backup"] = f"  priority: best-effort\n  match: {match}\n  objectives: [bandwidth <= {cap}]\n"
        return _documents(specs, every_s)

    def batch_intent(self, every_s: float) -> str:
        floor = BATCH_FLOOR * BATCH_OUTPUT_TOKENS * self.prefill_tokens_s / self.batch_tokens
        return _documents({"batch": f"  priority: low\n  objectives: [throughput >= {floor:.1f}/s]\n"}, every_s)


def _documents(specs: dict[str, str], every_s: float) -> str:
    window_s = max(30, round(20 * every_s))
    return "---\n".join(_INTENT.format(name=name, window_s=window_s, spec=spec) for name, spec in specs.items())
