import platform
import subprocess
import sys

import pytest

BURST = """
import threading, psutil
from engine.process import heap
heap.share()
b"x" * int(20e6)  # once freed, this makes glibc serve smaller buffers from the heap, as a loaded model has
def burst():
    buffers = [b"x" * int(2e6) for _ in range(8)]
before = psutil.Process().memory_info().rss
thread = threading.Thread(target=burst)
thread.start(), thread.join()
heap.trim()
print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that keeps freed memory")
def test_the_buffers_that_another_thread_has_freed_go_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", BURST])) < 2e6
