"""One run: the parts follow each other on one cluster, under one load."""

import time
from collections.abc import Callable

from intent.status import NO_REMEDY
from setpoint.bench.ray.testbed import AGENT, WORKER, RayTestbed, missing_workers, two_nodes
from setpoint.bench.ray.traffic import PROMPT_TOKENS, Traffic
from setpoint.bench.support.documents import document
from setpoint.bench.support.parts import PartResult, run_parts
from setpoint.bench.support.waiting import wait_for
from setpoint.lab.namespaces import enter_user_namespace, unavailable
from setpoint.lab.network import Lab
from setpoint.processes.ray.runtime import require_ray
from setpoint.terminal.options import Json
from setpoint.terminal.output import Failure

CAPACITY_BIT_S = 200_000_000
GAP_S = 1.0
CALM_S = 5  # for which a state must last
_LEAST_KV_BYTES = 10_000  # a token of the default model has 23,040 in 16 bits
INTENTS = "\n---\n".join(
    [document("chat", priority="high", window="20s", objectives=["ttft p95 <= 2s"]), document("long", priority="low")]
)


def main(as_json: Json = False) -> None:
    """Kill the control plane, a worker and a node under load. Exits with 1 if a part misses its goal."""
    enter_user_namespace()
    require_ray()
    if cause := unavailable():
        raise Failure(f"the Ray benchmark cannot run here: {cause}")
    with Lab(CAPACITY_BIT_S) as lab, two_nodes(lab) as testbed:
        lab.sender.call(lambda: KillSequence(testbed).run(as_json))


class KillSequence:
    """The head prefills, and has a spare. The second node decodes."""

    def __init__(self, testbed: RayTestbed) -> None:
        self._testbed, self._traffic = testbed, Traffic(GAP_S)
        head, second = testbed.head.end, testbed.second.end
        places = {"p0": ("prefill", head), "d0": ("decode", second), "s0": ("spare", head)}
        self._spec = {
            "runtime": "ray",
            "workers": [
                {"name": name, "role": role, "node": end.address, "device": "cpu", "threads": 1}
                for name, (role, end) in places.items()
            ],
            "replicas": {"decode": {"max": 1}},
            "links": [{"name": "kv", "interface": head.interface, "capacity": f"{CAPACITY_BIT_S}bit/s"}],
        }

    def run(self, as_json: bool) -> None:
        self._testbed.serve(self._spec)
        self._testbed.client.apply(INTENTS)
        parts = {"link": self._link, "control plane": self._control_plane, "worker": self._worker, "node": self._node}
        with self._traffic:
            run_parts(parts | {"return": self._return, "stop": self._stop}, as_json)

    def _link(self) -> PartResult:
        state = self._settled()
        sent_bit_s = self._testbed.sent_bit_s("chat")
        token_bytes = sent_bit_s / 8 * GAP_S / PROMPT_TOKENS
        figures = {"kv_mbit_s": sent_bit_s / 1e6, "bytes_per_prompt_token": round(token_bytes), "chat": state}
        agents = [len(node.processes(AGENT)) for node in (self._testbed.head, self._testbed.second)]
        met = agents == [1, 1] and token_bytes >= _LEAST_KV_BYTES
        return PartResult("KV leaves the head through its class's queue, and each node has an agent", met, figures)

    def _control_plane(self) -> PartResult:
        testbed, before, killed_at = self._testbed, self._testbed.serving(), time.monotonic()
        testbed.control_plane.kill()
        testbed.control_plane.wait()
        time.sleep(CALM_S)
        testbed.serve(self._spec)
        outcomes = self._traffic.outcomes(killed_at, "")
        figures = {"served": outcomes.later_served, "failed": len(outcomes.other_failures) + outcomes.started_told}
        figures |= {"processes": len(before), "adopted": len(before & testbed.serving())}
        met = figures["served"] > 0 and not figures["failed"] and testbed.serving() == before
        return PartResult("no request fails, and the next one adopts every process", met, figures)

    def _worker(self) -> PartResult:
        (victim,) = self._testbed.second.processes(WORKER)
        return self._kill(victim.kill, lambda: "d0" not in missing_workers())

    def _node(self) -> PartResult:
        wait_for(
            lambda: list(self._testbed.roles()) == ["p0", "d0"], "a spare that stood in for a slow restart to stop"
        )
        return self._kill(self._testbed.second.power_off, lambda: self._decoders() == ["s0"])

    def _return(self) -> PartResult:
        began = time.monotonic()
        self._testbed.second.start()
        wait_for(
            lambda: "d0" in self._testbed.roles() and all(link.up for link in self._testbed.client.links()), "the node"
        )
        back_s = time.monotonic() - began
        wait_for(lambda: len(self._testbed.roles()) == 2, "the extra decoder to be stopped")
        outcomes = self._traffic.outcomes(began, "")
        failed = len(outcomes.other_failures) + outcomes.started_told
        figures = {"back_s": back_s, "decoder": self._decoders()[0], "served": outcomes.later_served, "failed": failed}
        return PartResult(
            "its worker and agent run again, and the extra decoder stops with no loss", not failed, figures
        )

    def _stop(self) -> PartResult:
        testbed = self._testbed
        testbed.control_plane.terminate()
        status, trees = testbed.control_plane.wait(), [node.end.tree() for node in (testbed.head, testbed.second)]
        figures = {"status": status, "processes": len(testbed.serving()), "queues": sum(len(t.classes) for t in trees)}
        return PartResult("no process and no queue is left on either node", not any(figures.values()), figures)

    def _kill(self, kill: Callable[[], None], has_decoder: Callable[[], bool]) -> PartResult:
        self._settled()
        killed_at = self._traffic.kill_mid_request(kill, self._is_answering)
        wait_for(lambda: "d0" in missing_workers(), "the gateway to miss the decoder")
        noticed_s = time.monotonic() - killed_at
        wait_for(has_decoder, "a decoder")
        decoder_s = time.monotonic() - killed_at
        state, outcomes = self._settled(), self._traffic.outcomes(killed_at, "d0")
        (series,) = self._testbed.client.series(round(time.monotonic() - killed_at), ["chat"])
        missing_s = sum(point.recent is None or point.recent > series.value for point in series.points)
        figures = outcomes._asdict() | {"noticed_s": noticed_s, "decoder_back_s": decoder_s}
        goal = "unstarted requests are served elsewhere, the others are told, and chat holds or is out of reach"
        met = bool(outcomes.unstarted_served and outcomes.started_told and not outcomes.other_failures)
        return PartResult(goal, met, figures | {"chat_missing_s": missing_s, "chat": state})

    def _is_answering(self) -> bool:
        """The long request is in the decoder's batch, which it enters once its KV has come."""
        classes = (own for worker in self._testbed.client.workers() if worker.name == "d0" for own in worker.classes)
        return any(own.name == "long" and own.running and own.busy for own in classes)

    def _decoders(self) -> list[str]:
        return [name for name, role in self._testbed.roles().items() if role == "decode"]

    def _settled(self) -> str:
        """Waits until chat's intent has either held, or been out of the planner's reach, for a while. Returns which."""
        states: list[str] = []

        def has_settled() -> bool:
            time.sleep(0.75)
            chat = self._testbed.client.intent("chat")
            is_beyond = chat.state == "infeasible" or NO_REMEDY in chat.reason
            states.append("holds" if chat.holds_now else "out of reach" if is_beyond else chat.state)
            return states[-CALM_S:] in (["holds"] * CALM_S, ["out of reach"] * CALM_S)

        wait_for(has_settled, "chat to hold, or to be out of reach")
        return states[-1]
