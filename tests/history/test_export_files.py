"""`export` and `import`, beneath the command line."""

import gzip
import json
import os
import shutil
from contextlib import closing

import pytest

from knockon.errors import KnockonError, UnavailableError
from knockon.history.fleet import export_files
from knockon.history.fleet.export_files import import_files, write_export
from knockon.history.fleet.fleet import DivergedError, Fleet
from knockon.history.fleet.sources import fleet_file, open_fleet, workspace_log
from knockon.store.redact import Redactor
from knockon.store.sqlite import SqliteDriver
from tests.support.fleets import copy_all, record, rows
from tests.support.foundation import install_double

pytestmark = pytest.mark.usefixtures("throwaway_home")
SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def shop(tmp_path):
    record(tmp_path / "shop", 3, input="édit", changed=("odd \udce9.py",))
    return tmp_path / "shop"


def export(folder, name="shop.jsonl", redactor=None):
    with workspace_log(folder) as log:
        write_export(log, folder.parent / name, redactor or Redactor())
    return folder.parent / name


def added(*files, cluster_file=None):
    return [
        each.added for each in import_files(files, lambda: open_fleet(cluster_file), Redactor())
    ]


def held(cluster_file=None):
    with closing(open_fleet(cluster_file).driver) as driver:
        return rows(driver)


def replicated(folder):
    with closing(SqliteDriver(folder.parent / "replica.sqlite")) as driver:
        copy_all(folder, Fleet(driver))
        return rows(driver)


def test_a_repeat_adds_nothing_and_a_longer_export_adds_the_rest(shop):
    short = export(shop, "short.jsonl")
    record(shop, 300)
    long = export(shop, "löng one.jsonl.gz")

    assert len(gzip.decompress(long.read_bytes()).splitlines()) == 1 + 303
    assert [added(short), added(short), added(long, short), added(short)] == [[3], [0], [300], [0]]
    assert held() == replicated(shop)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
    ],
    ids=[
        "BOM and CRLF",
        "UTF-16",
        "big-endian UTF-16",
        "UTF-16 in gzip",
        "no last newline",
        "blank lines",
        "gzip under another name",
    ],
)
def test_an_export_reads_the_same_however_it_was_saved(shop, save):
    file = export(shop)
    file.write_bytes(save(file.read_text()))

    assert added(file) == [3]
    assert held() == replicated(shop)


def swap(old, new):
    return lambda content: new.join(content.rsplit(old, 1))


BAD = {
    "empty": (lambda c: b"", "is not a Knockon export. Make one with `knockon export`"),
    "foreign": (lambda c: b'{"level": "info"}\n', "is not a Knockon export"),
    "binary": (lambda c: b"\x89PNG\r\n", "is not a Knockon export, or is damaged"),
    "cut in a line": (lambda c: c[:-20], "is cut short: it has 2 of its 3 events. Copy it again"),
    "cut at a line": (lambda c: c[: c.rindex(b'{"seq')], "is cut short: it has 2 of its 3"),
    "cut gzip": (lambda c: gzip.compress(c)[:-4], "is cut short or damaged: it does not unpack"),
    "joined": (lambda c: c + c, "goes on after its 3 events, at line 5"),
    "newer": (swap(b'"version":1', b'"version":2'), "is in format 2, .* Upgrade Knockon"),
    "new type": (swap(b'"action.', b'"omen.'), "Line 4 .* does not know. Upgrade Knockon"),
    "gap": (swap(b'"seq":3', b'"seq":4'), "Line 4 .* event 3 is missing"),
    "not JSON": (swap(b'{"seq":3', b"{seq"), "Line 4 .* it is not JSON"),
    "nested": (swap(b'{"seq":3', b"[" * 100_000), "Line 4 .* it is not JSON"),
    "no time": (swap(b'"time":', b'"time":NaN,"was":'), "Line 4 .* time is not valid"),
    "bad field": (swap(b'"result":"ok"', b'"result":7'), "Line 4 .* result is not valid"),
    "bad id": (swap(b'"id":"a3"', b'"id":"<script>"'), "Event 3 .* is not one that Knockon could"),
    "bad name": (swap(b'"shop"', b'"<script>\\u001b[2J"'), "Line 1 .* workspace is not valid"),
    "long line": (lambda c: gzip.compress(c + b"x" * 10_000_001, 1), "Line 5 .* is over 10 MB"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_a_remedy_before_any_file_is_written(shop, tmp_path, name):
    spoil, message = BAD[name]
    record(tmp_path / "other", 1)
    good, bad = export(tmp_path / "other", "good.jsonl"), export(shop)
    bad.write_bytes(spoil(bad.read_bytes()))

    with pytest.raises(KnockonError, match=message):
        added(good, bad)
    assert not fleet_file().exists()


def test_a_file_that_is_missing_or_too_large_or_unpacks_too_large_is_refused(shop, monkeypatch):
    plain, packed = export(shop), export(shop, "shop.gz")
    os.truncate(plain, export_files.MAX_FILE_BYTES + 1)

    with pytest.raises(KnockonError, match=r"Cannot read .*: No such file or directory"):
        added(shop / "absent")
    with pytest.raises(KnockonError, match="holds over 8 GB"):
        added(plain)
    plain.unlink()
    monkeypatch.setattr(export_files, "MAX_FILE_BYTES", packed.stat().st_size)
    with pytest.raises(KnockonError, match="holds over"):
        added(packed)


def test_an_export_that_diverges_from_the_fleet_stops_the_whole_import(shop, tmp_path):
    twin = shutil.copytree(shop, tmp_path / "twin")
    for folder in (shop, twin, tmp_path / "other"):
        record(folder, 1)
    added(export(shop))
    before = held()

    with pytest.raises(DivergedError):
        added(export(tmp_path / "other", "other.jsonl"), export(twin, "twin.jsonl"))
    assert held() == before


def test_an_import_that_an_outage_cuts_short_is_finished_by_the_next(shop, tmp_path, monkeypatch):
    cluster = install_double(tmp_path, monkeypatch)
    record(shop, 247)
    cluster.faults.extend([None, "timeout, lost"])

    with pytest.raises(UnavailableError, match="Importing again adds only what is missing"):
        added(export(shop), cluster_file=cluster.file)

    assert 0 < added(export(shop), cluster_file=cluster.file)[0] < 250
    assert held(cluster.file) == replicated(shop)


def test_secrets_are_taken_out_on_the_way_out_and_again_on_the_way_in(shop):
    record(shop, 1, input="login learned-only-later")
    redactor = Redactor()
    redactor.learn({"DEPLOY_TOKEN": "learned-only-later"})
    file = export(shop, redactor=redactor)
    assert json.loads(file.read_text().splitlines()[-1])["data"]["input"] == "login [redacted]"
    file.write_text(file.read_text().replace("[redacted]", SECRET))

    added(file)

    stored = b"".join(key + value for key, value in held())
    assert b"login [redacted]" in stored
    assert SECRET.encode() not in stored


def test_an_export_replaces_only_an_export_and_only_once_it_is_whole(shop, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine\n")
    earlier = export(shop).read_bytes()
    record(shop, 1)
    names = sorted(os.listdir(tmp_path))

    for name in ("notes.txt", "shop"):
        with pytest.raises(KnockonError, match="is not a Knockon export, so it was left"):
            export(shop, name)
    with pytest.raises(KnockonError, match=r"Cannot write .* Name a file in a folder that exists"):
        export(shop, "absent/shop.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: os.close(-1))
        with pytest.raises(KnockonError, match="Cannot write"):
            export(shop)

    assert (tmp_path / "notes.txt").read_text() == "mine\n"
    assert (tmp_path / "shop.jsonl").read_bytes() == earlier
    assert sorted(os.listdir(tmp_path)) == names
    assert added(export(shop)) == [4]
