import subprocess
import sys
from platform import libc_ver

import pytest

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import psutil
from barocard_service.memory import configure_garbage_collection, reclaim_memory

def allocate_and_free():
    for _ in range(2):  # the first block raises glibc's threshold for mmap above its own size
        len(b"x" * 30_000_000)

configure_garbage_collection()
start_bytes = psutil.Process().memory_info().rss
with ThreadPoolExecutor(1) as pool:
    pool.submit(allocate_and_free).result()
    reclaim_memory()
    print(psutil.Process().memory_info().rss - start_bytes)
"""


@pytest.mark.skipif(libc_ver()[0] != "glibc", reason="other allocators have no such arenas")
def test_reclaim_memory_returns_what_another_thread_freed():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT])) < 5_000_000
