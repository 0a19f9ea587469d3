import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from knockon.codemap import offloading, scanner
from knockon.codemap.codemap import CodeMap
from knockon.observers.structure.functions import read_facts


@pytest.fixture
def off_the_loop():
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result()


def test_a_little_work_starts_no_process():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(offloading.Offloader().run, os.getpid).result() == os.getpid()


def test_the_other_process_reads_a_file_just_as_this_one_does(off_the_loop):
    source = Path(scanner.__file__).read_bytes()
    codemap = CodeMap(lambda blob: source, offloading.Offloader(after_s=0))

    assert off_the_loop(codemap.offload, os.getpid) != os.getpid()
    assert off_the_loop(codemap.outline, "blob") == scanner.scan(source)
    assert off_the_loop(codemap.offload, read_facts, source) == read_facts(source)


def test_an_error_over_there_is_raised_here(off_the_loop):
    with pytest.raises(ValueError, match="invalid literal"):
        off_the_loop(offloading.Offloader(after_s=0).run, int, "one")


def test_no_answer_is_lost_with_the_other_process(off_the_loop):
    run = offloading.Offloader(after_s=0).run
    first = off_the_loop(run, os.getpid)
    assert first != os.getpid()

    os.kill(first, signal.SIGKILL)

    assert off_the_loop(run, abs, -3) == 3
    assert off_the_loop(run, os.getpid) not in (first, os.getpid())
