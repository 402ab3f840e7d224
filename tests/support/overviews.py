"""A worker and a link after twenty seconds of reports that are made by hand, so that arithmetic gives every figure."""

from enforcers.link.policy import ClassTraffic, LinkReport
from engine.reports import ClassLoad, StepSample, TierLoad, WorkerReport
from planner.metrics.recent import Metrics, Reports
from planner.model.desired import Desired
from setpoint.control import overview
from tests.support.world import BLOCKS, START, intent, site

SITE = site(links=[{"name": "kv", "interface": "eth1", "capacity": 100e6}])
INTENTS = [
    intent("chat", priority="high"),
    intent("backup", "bandwidth >= 10Mbit/s", "bandwidth <= 20Mbit/s", priority="low", match={"port": 873}),
]
CONFIGURATION = Desired(SITE, {}).with_intents(INTENTS, (), START).configuration
DEVICE = TierLoad("device", "full", *[BLOCKS * 16 * 46080] * 2)
BACKUP = "backup (port 873)"


def metrics_of(reports, silent_s):
    metrics = Metrics(0)
    for second in range(1, 21):
        metrics.add(second, reports)
    metrics.add(20 + silent_s, Reports())
    return metrics


def busy_worker(silent_s=0):
    classes = {"default": ClassLoad(waiting=3, running=1, busy_s=0.1), "chat": ClassLoad(running=2, busy_s=0.4)}
    steps = [StepSample(3, 20, 0, 0.1), StepSample(3, 60, 0, 0.4)]
    report = WorkerReport(CONFIGURATION.workers["w0"].key, steps, classes, 10**8, BLOCKS - 10, tiers=[DEVICE])
    report.prompt_tokens, report.cached_tokens = 100, 25
    return overview.workers(SITE, CONFIGURATION, metrics_of(Reports(workers={"w0": report}), silent_s))[0]


def busy_link(silent_s=0):
    report = LinkReport(
        1.0, 80_000_000, 83_000_000, 0, {BACKUP: ClassTraffic(2_500_000, 1900, 100, 9000, [0.01, 0.03])}
    )
    return overview.links(SITE, CONFIGURATION, metrics_of(Reports(links={"kv": report}), silent_s))[0]
