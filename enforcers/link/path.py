"""Noticing a path that delivers less than the link is shaped to, following it down, and probing upward again."""

import statistics
from collections import deque
from collections.abc import Sequence

from enforcers.link.policy import FOLLOW_MARGIN, LinkPolicy
from enforcers.link.samples import PathSample

WINDOW_S = 2.0
QUEUE_S = 0.002  # a downstream queue longer than this is more than our own burst
LOSS = 0.02  # resending more than this share is a policer's doing, or a short buffer's
MIN_STEP, MAX_STEP = 0.012, 0.05
STEP_S = 0.75
FIRST_HOLD_S, MAX_HOLD_S = 4.0, 32.0  # a probe that fails delays a transfer or two, so they get rarer
FORGET_S = 60.0
_PROBE_SIGNS = 2  # congested intervals that end a probe
_MOSTLY = 0.75
_FULL = 0.9  # of the shaped rate
_SHORT = 0.99  # of what our qdisc allows


class PathTracker:
    """It reads no clock: time passes only through the samples that it is given."""

    def __init__(self, policy: LinkPolicy) -> None:
        self.path_bit_s: int | None = None
        self.events: list[str] = []
        self._policy = policy
        self._window: deque[PathSample] = deque()
        self._probe_bit_s: int | None = None
        self._probed_from_bit_s = 0
        self._hold_s = FIRST_HOLD_S
        self._clear_s = 0.0  # how long the present rate has been carried in full with no queue downstream
        self._unseen_s = 0.0  # since the last sample that showed congestion or a full, clear link

    @property
    def rate_bit_s(self) -> int:
        """What the link should be shaped to now."""
        policy = self._policy
        if self.path_bit_s is None or policy.min_rate_bit_s is None:
            return policy.rate_bit_s
        followed = self._probe_bit_s or round(FOLLOW_MARGIN * self.path_bit_s)
        return min(max(followed, policy.min_rate_bit_s), policy.rate_bit_s)

    @property
    def downstream_delay_s(self) -> float:
        return statistics.median(each.downstream_delay_s for each in self._window) if self._window else 0.0

    def set_policy(self, policy: LinkPolicy) -> None:
        """What is known of the path stays, so a policy that newly allows following takes effect at once."""
        before, self._policy = self.rate_bit_s, policy
        if policy.min_rate_bit_s is None:
            self._probe_bit_s = None
        if self.path_bit_s is not None and self.path_bit_s >= policy.rate_bit_s:
            self.path_bit_s = self._probe_bit_s = None
        if self.rate_bit_s != before:
            self._reset_window()
            if self.rate_bit_s < policy.rate_bit_s:
                self._announce("following the path")

    def observe(self, sample: PathSample) -> None:
        self._window.append(sample)
        while _seconds(self._window) - self._window[0].elapsed_s >= WINDOW_S:
            self._window.popleft()
        self._unseen_s += sample.elapsed_s
        congested = [each for each in self._window if _is_congested(each)]
        if self._probe_bit_s and _is_congested(sample) and len(congested) >= _PROBE_SIGNS:
            self._end_probe()
        elif _seconds(self._window) >= WINDOW_S and _seconds(congested) >= _MOSTLY * _seconds(self._window):
            self._measure(congested[len(congested) // 4 :])  # at first the path's buffer fills, and all gets through
        elif self.path_bit_s is not None:
            self._probe_upward(sample, self.path_bit_s)

    def _measure(self, congested: Sequence[PathSample]) -> None:
        """While the path is the bottleneck, what gets through is its capacity."""
        self._clear_s = self._unseen_s = 0.0
        sent_bit_s = 8 * sum(each.sent_bytes for each in congested) / _seconds(congested)
        delivered = round(sent_bit_s * (1 - _resent(congested)))
        if not 0 < delivered < _SHORT * statistics.median(each.allowed_bit_s for each in congested):
            return
        before, known = self.rate_bit_s, self.path_bit_s
        self.path_bit_s, self._probe_bit_s, self._hold_s = delivered, None, FIRST_HOLD_S
        if self.rate_bit_s != before:
            self._reset_window()
            self._announce("following the path")
        elif known is None:
            self._announce("priorities do not hold")

    def _probe_upward(self, sample: PathSample, path_bit_s: int) -> None:
        rate = self.rate_bit_s
        sent_bit_s = 8 * sample.sent_bytes / sample.elapsed_s
        if sent_bit_s >= _FULL * rate and sample.segments_sent and not _is_congested(sample):
            self._clear_s += sample.elapsed_s
            self._unseen_s = 0.0
        if self._unseen_s > FORGET_S:
            self._forget(f"the link has not been full for {FORGET_S:.0f} s, so the path's rate is unknown")
        elif self._clear_s >= (STEP_S if self._probe_bit_s else self._hold_s):
            if rate == self._policy.rate_bit_s:
                self._forget("the path has recovered")
            else:
                self._step_up(rate, path_bit_s)

    def _step_up(self, rate_bit_s: int, path_bit_s: int) -> None:
        """Small steps where the path's limit last was, so that little queues there; larger ones once well past it."""
        if self._probe_bit_s is None:
            self._probed_from_bit_s = path_bit_s
        step = min(max((rate_bit_s / self._probed_from_bit_s - 1) / 2, MIN_STEP), MAX_STEP)
        self.path_bit_s, self._probe_bit_s = max(path_bit_s, rate_bit_s), round(rate_bit_s * (1 + step))
        self._reset_window()

    def _end_probe(self) -> None:
        self._probe_bit_s = None
        self._hold_s = min(2 * self._hold_s, MAX_HOLD_S)
        self._reset_window()
        self._announce("a probe upward met a queue")

    def _forget(self, why: str) -> None:
        self.path_bit_s = self._probe_bit_s = None
        self._hold_s = FIRST_HOLD_S
        self._reset_window()
        self.events.append(f"{why}: shaped to {_show(self.rate_bit_s)}")

    def _reset_window(self) -> None:
        self._window.clear()
        self._clear_s = self._unseen_s = 0.0

    def _announce(self, what: str) -> None:
        self.events.append(
            f"{what}: the path delivers {_show(self.path_bit_s or 0)}, shaped to {_show(self.rate_bit_s)}"
        )


def _is_congested(each: PathSample) -> bool:
    """Senders had more to send, and what they sent queued downstream or was lost there."""
    return each.backlogged and (each.downstream_delay_s > QUEUE_S or _resent([each]) > LOSS)


def _resent(window: Sequence[PathSample]) -> float:
    return sum(each.segments_resent for each in window) / max(1, sum(each.segments_sent for each in window))


def _seconds(window: Sequence[PathSample]) -> float:
    return sum(each.elapsed_s for each in window)


def _show(bit_s: int) -> str:
    return f"{bit_s / 1e6:,.1f}Mbit/s"
