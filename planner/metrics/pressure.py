"""What one round of reports says about where requests wait, as tallies. The record keeps them for later diagnosis.

The names in these tallies are stored, so they cannot change without a migration.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from enforcers.config import worker_target
from enforcers.link.policy import LinkReport
from engine.reports import InFlight, WorkerReport
from engine.scheduler.step_time import fit
from planner.metrics.tally import Tally
from planner.model.site import Site

BESIDE, TENANT = "beside/", "tenant/"  # each is followed by a name
_CROWD = 4  # open requests; a tenant with fewer is not named


def of_worker(site: Site, name: str, report: WorkerReport | None) -> Tally:
    """Of a worker that is meant to serve. `steps_s` over `profiled_s` is how much slower it ran than its profile."""
    tally, server = Tally(), site.workers[name].server
    tally.counts.add({"rounds": 1, "absent": int(report is None or worker_target(name) in site.lost)})
    if report is None:
        return tally
    tally.counts.add({"busy_s": sum(load.busy_s for load in report.classes.values())})
    if (profile := site.profiles(name).get(report.formats_key)) and (server is None or server.measured):
        model, steps = fit(tuple(profile.steps)), report.steps
        tally.counts.add({"steps": len(steps), "steps_s": sum(step.seconds for step in steps)})
        tally.counts.add({"profiled_s": sum(model.seconds(*step[:3]) for step in steps)})
    return tally


def of_link(report: LinkReport) -> Tally:
    tally = Tally()
    tally.counts.add({"rounds": 1, "shaped_bit_s": report.rate_bit_s})
    if report.path_bit_s is not None:
        tally.counts.add({"slow_rounds": 1, "path_bit_s": report.path_bit_s})
    return tally


def of_exposure(reports: Iterable[WorkerReport]) -> dict[str, Tally]:
    """By class, whose work its workers did while it had requests there.

    Each sum is weighted by the number of those requests. A queue then outweighs the quiet time around it, also in a
    rollup of ten minutes. Only the busiest other class of each report is named.
    """
    found: defaultdict[str, Tally] = defaultdict(Tally)
    for report in reports:
        busy_s = Counter({name: load.busy_s for name, load in report.classes.items()})
        busiest = busy_s.most_common(2)
        for name, load in report.classes.items():
            if requests := load.waiting + load.running or int(load.busy_s > 0):
                found[name].counts.add({"exposed": requests, "own_s": requests * load.busy_s})
                for rival, seconds in [each for each in busiest if each[0] != name][:1]:
                    found[name].counts.add({BESIDE + rival: requests * seconds})
    return found


def of_open_requests(requests: Sequence[InFlight]) -> Tally:
    """Of one class. A tenant is named only while it holds most of them, so that few names are stored."""
    tally = Tally()
    tally.counts.add({"open": len(requests), "waiting": sum(each.last_token_at is None for each in requests)})
    tally.counts.add({"open_prompt_tokens": sum(each.shape.prompt_tokens for each in requests)})
    ((tenant, held),) = Counter(each.tenant for each in requests).most_common(1)
    if tenant and held >= _CROWD and held > len(requests) / 2:
        tally.counts.add({TENANT + tenant: held, "other_tenants": len(requests) - held})
    return tally
