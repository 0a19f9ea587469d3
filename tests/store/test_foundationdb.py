"""What is FoundationDB's own: conflicts, unknown results, outages, and getting it installed."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from knockon.errors import KnockonError, UnavailableError
from knockon.store.foundationdb import PREFIX, FoundationDriver
from knockon.store.kv import TooLargeError, TooOldError, pack
from tests.support.foundation import RealCluster, install_double


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return install_double(tmp_path, monkeypatch)


@pytest.fixture(params=["double", "cluster"])
def either(request, tmp_path, monkeypatch):
    """Tests on both show that the double behaves as the real thing does."""
    if request.param == "double":
        file = install_double(tmp_path, monkeypatch).file
        yield SimpleNamespace(file=file, prefix=PREFIX, driver=lambda: FoundationDriver(file))
    else:
        with closing(RealCluster()) as real:
            yield real


@pytest.mark.parametrize(
    ("read", "written", "runs"),
    [
        (lambda tx: tx.get(b"b"), b"b", 2),
        (lambda tx: tx.get(b"b"), b"c", 1),
        (lambda tx: tx.range(b"a", b"z", limit=9), b"m", 2),
        (lambda tx: tx.range(b"a", b"z", limit=1), b"m", 1),
    ],
    ids=["the key", "another key", "into the range", "past what the limit let it read"],
)
def test_a_body_runs_again_only_if_what_it_read_was_written_meanwhile(either, read, written, runs):
    driver, seen = either.driver(), []
    driver.transact(lambda tx: tx.set(b"b", b"old"))

    def body(tx):
        before = read(tx)
        if not seen:
            driver.transact(lambda other: other.set(written, b"new"))
        seen.append(before == read(tx))
        tx.set(b"result", b"")

    driver.transact(body)

    assert seen == [True] * runs


@pytest.mark.parametrize(
    ("code", "key", "value"),
    [(2102, bytes(10_001), b""), (2103, b"k", bytes(100_001))],
    ids=["k", "v"],
)
def test_the_binding_itself_refuses_a_long_key_or_value_at_commit(either, code, key, value):
    either.driver()
    fdb = sys.modules["fdb"]
    native = fdb.open(either.file).create_transaction()
    native.options.set_timeout(60_000)
    native.set(either.prefix + key, value)

    with pytest.raises(fdb.FDBError) as raised:
        native.commit().wait()
    assert raised.value.code == code


def test_a_transaction_that_only_its_conflict_ranges_make_too_large_is_refused_whole(either):
    driver = either.driver()

    with pytest.raises(TooLargeError, match=r"Transaction exceeds byte limit \(error 2101\)"):
        driver.transact(lambda tx: [tx.set(pack(n) + bytes(9000), b"") for n in range(500)])
    assert driver.read(lambda tx: tx.range(b"", b"\xff", limit=1)) == []


def test_everything_is_kept_under_one_prefix_at_api_version_630(cluster):
    FoundationDriver(cluster.file).transact(lambda tx: tx.set(b"\xff", b"v"))

    assert cluster.contents() == {b"\x02knockon\x00\xff": b"v"}
    assert sys.modules["fdb"].selected == 630


def test_work_that_outlives_five_seconds_is_given_up_and_not_tried_for_ever(cluster):
    driver, cluster.seconds_per_read = FoundationDriver(cluster.file), 1

    def slow(tx):
        return [tx.get(pack(number)) for number in range(10)]

    for call, attempts in ((driver.transact, 1), (driver.read, 2)):
        cluster.raised.clear()
        with pytest.raises(TooOldError, match="took over 5 s for one transaction"):
            call(slow)
        assert cluster.raised == {1007: attempts}


def test_a_cluster_that_is_away_gives_a_timeout_and_later_an_answer(cluster):
    driver = FoundationDriver(cluster.file, timeout_s=0.05)
    cluster.set_up(False)

    with pytest.raises(UnavailableError) as raised:
        driver.read(lambda tx: tx.get(b"k"))
    assert str(raised.value) == (
        f"The FoundationDB cluster in {cluster.file} did not answer within 0.05 s. Check with "
        "`fdbcli --exec status` that it is up and configured, and that the client library has "
        "the server's major and minor version."
    )
    cluster.set_up(True)
    assert driver.read(lambda tx: tx.get(b"k")) is None


def test_closing_frees_a_thread_that_waits_for_the_cluster(cluster):
    driver = FoundationDriver(cluster.file, timeout_s=60)
    cluster.set_up(False)

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(driver.read, lambda tx: tx.get(b"k"))
        while not cluster.waiting:
            time.sleep(0.01)
        driver.close()
        with pytest.raises(UnavailableError, match="Knockon stopped before FoundationDB answered"):
            answer.result()


def test_a_cluster_file_with_a_byte_order_mark_is_refused_with_the_remedy(either, tmp_path):
    file = tmp_path / "marked.cluster"
    file.write_bytes(b"\xef\xbb\xbf" + Path(either.file).read_bytes())

    with pytest.raises(KnockonError, match=r"marked\.cluster: .* save it with no byte order mark"):
        FoundationDriver(str(file))


def test_a_cluster_file_saved_with_crlf_works_and_is_left_as_it_is(either, tmp_path):
    either.driver().transact(lambda tx: tx.set(b"k", b"v"))
    file = tmp_path / "café 1.cluster"
    file.write_bytes(saved := Path(either.file).read_bytes().strip() + b"\r\n")

    with closing(FoundationDriver(str(file), prefix=either.prefix)) as driver:
        assert driver.read(lambda tx: tx.get(b"k")) == b"v"
    assert file.read_bytes() == saved


def failing(error):
    def api_version(version):
        raise error

    return SimpleNamespace(is_api_version_selected=lambda: False, api_version=api_version)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r"binding is not installed\. Run `pip install 'foundationdb==7\.3\.\*'`"),
        (SimpleNamespace(), "not FoundationDB's binding. Run `pip uninstall fdb`"),
        (
            failing(Exception("Unable to locate the FoundationDB API shared library!")),
            "libfdb_c: Unable to locate .* library. Install the foundationdb-clients package",
        ),
        (
            failing(RuntimeError("The binding requires a library that supports API version 730.")),
            "do not match: .* version 730. Install both in the server's major and minor version",
        ),
    ],
    ids=["no extra", "a namesake", "no library", "an older library"],
)
def test_a_faulty_installation_is_named_with_its_remedy(cluster, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "fdb", module)

    with pytest.raises(KnockonError, match=message):
        FoundationDriver(cluster.file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read the cluster file .*: No such file or directory. Copy fdb.cluster"),
        ("", "is not a cluster file, which holds DESCRIPTION:ID@HOST:PORT"),
        ("[fdbserver]\nport = 4500\n", "is not a cluster file"),
        ("a:b@nowhere\n", r"Connection string invalid \(error 2104\). Copy it afresh"),
    ],
)
def test_a_bad_cluster_file_is_named_with_its_remedy(cluster, tmp_path, content, message):
    file = tmp_path / "other.cluster"
    if content is not None:
        file.write_text(content)

    with pytest.raises(KnockonError, match=message):
        FoundationDriver(str(file))
