"""When the planner may keep or send KV in 8 bits, and what that spares."""

from collections.abc import Iterator, Sequence

from enforcers.config import Configuration, Settings, worker_target
from engine.knobs import KV_PLACES, WorkerKnobs
from engine.kv.codec import pays
from engine.scheduler.step_time import fit
from intent.units import show
from planner.model.site import Site

_PROMPT_TOKENS = 256


def quality_loss(site: Site, worker: str, formats_key: str, lossy_kv: bool) -> float:
    audit = site.workers[worker].kv_audit
    return site.profile(worker, formats_key).quality_loss + (audit.quality_loss if audit and lossy_kv else 0)


def audit_failure(site: Site, worker: str) -> str | None:
    """Why the planner may choose no int8 KV there, in any tier."""
    audit = site.workers[worker].kv_audit
    if audit is None or audit.passed:
        return None
    return f"int8 KV failed its audit on {worker}: {audit.kept} of {audit.scored} right answers stayed right"


def objections(site: Site, stated: Configuration, tuned: Configuration, budget: float) -> Iterator[str]:
    """What is pinned is the operator's choice."""
    for worker, knobs in tuned.workers.items():
        pinned = stated.workers[worker]
        packs = any(knobs.packs(place) and not pinned.packs(place) for place in KV_PLACES)
        if (packs or knobs.kv_format != pinned.kv_format) and (why := audit_failure(site, worker)):
            yield why
        elif packs and site.workers[worker].kv_audit is None:
            yield f"int8 KV has not been audited on {worker}"
        elif knobs.lossy_kv and knobs.cache_key != pinned.cache_key and knobs.key in site.profiles(worker):
            loss = quality_loss(site, worker, knobs.key, lossy_kv=True)
            if not budget or loss > budget:
                allowed = show("quality_loss", budget)
                yield f"with int8 KV it loses {show('quality_loss', loss, 2)} of quality, and {allowed} is allowed"


def int8_settings(site: Site, present: Configuration, knob: str, budget: float) -> Settings:
    """That knob at int8 on every worker, since KV passes between them; or nothing, if it may not be."""
    settings: Settings = {worker_target(worker): {knob: "int8"} for worker in present.workers}
    refused = knob in site.cluster.pin or any(objections(site, present, present.overlaid(settings), budget))
    return {} if refused or any(knobs.kv_format == "int8" for knobs in present.workers.values()) else settings


def beats_recomputing(site: Site, worker: str, knobs: WorkerKnobs) -> bool:
    """The codec runs on the CPU, which a GPU's prefill can outrun."""
    if site.workers[worker].server:  # nothing is packed there
        return True
    audit, profile = site.workers[worker].kv_audit, site.profile(worker, knobs.key)
    prefill_s = fit(tuple(profile.steps)).prefill_s(_PROMPT_TOKENS)
    return audit is not None and _PROMPT_TOKENS * profile.kv_bytes_per_token / audit.codec_bytes_per_s < prefill_s


def token_bytes(site: Site, worker: str, knobs: WorkerKnobs, place: str) -> int:
    audit = site.workers[worker].kv_audit
    packed = audit.packed_bytes_per_token if audit and knobs.packs(place) else 0
    return packed or site.profile(worker, knobs.key).kv_bytes_per_token


def wire_token_bytes(site: Site, worker: str, knobs: WorkerKnobs, link_bit_s: float) -> int:
    """What a token weighs on such a link, with the codec's time counted as bytes."""
    audit, full = site.workers[worker].kv_audit, site.profile(worker, knobs.key).kv_bytes_per_token
    packed = token_bytes(site, worker, knobs, "wire")
    if audit and packed < full and pays(link_bit_s / 8, full / packed, audit.codec_bytes_per_s):
        return round(packed + full * link_bit_s / 8 / audit.codec_bytes_per_s)
    return full


def notes(site: Site) -> Sequence[str]:
    pinned = {name: site.baseline(name) for name in site.embedded}
    int8 = [name for name, knobs in pinned.items() if knobs.kv_format == "int8" or knobs.lossy_kv]
    return [f"{why}; it is pinned all the same" for worker in int8 if (why := audit_failure(site, worker))]
