"""An external worker in words, for the console and `setpoint workers`."""

from planner.api.overview import Worker
from tui.text.wording import share


def external_worker_lines(worker: Worker) -> dict[str, str]:
    """Empty for an embedded worker."""
    if (server := worker.external) is None:
        return {}
    counts = [f"{count} {name}" for name in ("running", "waiting") if (count := getattr(server, name)) is not None]
    shares = {"of its KV in use": server.kv_used, "hits": server.hit_rate}
    lines = {
        "Server": f"{worker.backend} at {server.url}" + f", serving {server.model}" * bool(server.model),
        "Out": server.fault or "",
        "Metrics": ", ".join(
            [*counts, *(f"{share(part)} {name}" for name, part in shares.items() if part is not None)]
        ),
        "Knobs": f"each class's {', '.join(server.knobs)}; by a restart {', '.join(server.restart_knobs.values())}",
        "Assumed": ", ".join(f"{knob} {getattr(worker, knob)}" for knob in server.assumed),
        "Advice": server.advice.text if server.advice else "",
    }
    return {name: line for name, line in lines.items() if line}
