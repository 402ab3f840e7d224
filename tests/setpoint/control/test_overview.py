import pytest

from tests.support.overviews import BACKUP, DEVICE, busy_link, busy_worker


def test_a_workers_figures_follow_from_its_reports():
    worker = busy_worker()
    assert (worker.up, worker.running, worker.waiting, worker.hit_rate) == (True, 3, 3, 0.25)
    assert (worker.step_tokens, worker.tokens_per_s, worker.busy) == pytest.approx((40, 80, 0.5))
    assert [(each.name, round(each.busy, 6)) for each in worker.classes] == [("chat", 0.4), ("default", 0.1)]
    assert (worker.tiers[0].name, worker.tiers[0].held_bytes) == ("device", 10 * 16 * 46080)


def test_a_device_tier_that_is_full_of_cached_blocks_is_as_full_as_usage_says():
    device = busy_worker().tiers[0]
    assert device.used_bytes == device.size_bytes == DEVICE.used_bytes


def test_a_links_figures_follow_from_its_reports():
    link = busy_link()
    assert (link.capacity_bit_s, link.rate_bit_s, link.sent_bit_s) == (100e6, 80e6, 20e6)
    assert [queue.name for queue in link.classes] == ["unmatched", BACKUP]
    backup = link.classes[1]
    assert (backup.guarantee_bit_s, backup.ceiling_bit_s, backup.sent_bit_s) == (10e6, 20e6, 20e6)
    assert (backup.dropped_packets, backup.loss, backup.backlog_bytes, backup.delay_s) == (500, 0.05, 9000, 0.03)


def test_what_has_gone_silent_is_not_up_and_shows_no_old_figures():
    worker, link = busy_worker(silent_s=6), busy_link(silent_s=6)
    assert (worker.up, worker.running, worker.hit_rate, worker.memory_bytes) == (False, 0, None, None)
    assert (link.up, link.sent_bit_s, link.classes[1].loss) == (False, 0, None)
