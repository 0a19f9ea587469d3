import contextlib
import errno
import os
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from knockon.errors import KnockonError
from knockon.workspace.blobs.blobs import Blobs, MissingBlobError
from knockon.workspace.blobs.encoding import LARGE_BYTES, digest
from knockon.workspace.blobs.in_git import Location


def stored(blobs):
    return [path for path in blobs.folder.rglob("*") if path.is_file()]


def test_content_is_stored_once_however_many_threads_bring_it(tmp_path):
    blobs = Blobs(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        (blob,) = set(pool.map(blobs.put, [b"\0\r\n" * 9999] * 16))

    assert blobs.get(blob) == b"\0\r\n" * 9999
    assert stored(blobs) == [blobs.path(blob)]


def test_damaged_or_missing_content_is_never_handed_out(tmp_path):
    blobs = Blobs(tmp_path)
    blob = blobs.put(b"right")

    blobs.path(blob).write_bytes(b"wrong")
    with pytest.raises(MissingBlobError, match="damaged"):
        blobs.get(blob)
    blobs.path(blob).unlink()
    with pytest.raises(MissingBlobError, match="missing"):
        blobs.get(blob)


def test_a_blob_cut_short_is_written_again(tmp_path):
    blobs = Blobs(tmp_path)
    blobs.path(blobs.put(b"whole")).write_bytes(b"")

    assert blobs.get(blobs.put(b"whole")) == b"whole"


def test_a_full_disk_is_explained_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    blobs = Blobs(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        with pytest.raises(KnockonError, match="No space left on device"):
            blobs.put(b"content")

    assert stored(blobs) == []


def test_sweeping_removes_only_interrupted_writes(tmp_path):
    blobs = Blobs(tmp_path)
    blob = blobs.put(b"")
    (tmp_path / "incoming/half").write_bytes(b"ha")

    blobs.sweep()

    assert stored(blobs) == [blobs.path(blob)]


def text(lines, seed=0):
    dice = random.Random(seed)
    return b"".join(b"%d,item %d\n" % (n, dice.randrange(10**9)) for n in range(lines))


def size_of(blobs):
    return sum(path.stat().st_size for path in stored(blobs))


@pytest.mark.parametrize("size", [4096, 4097, LARGE_BYTES, LARGE_BYTES + 1, 3 * LARGE_BYTES])
@pytest.mark.parametrize("make", [bytes, random.Random(0).randbytes, lambda n: text(n // 9)[:n]])
def test_content_of_any_size_and_kind_comes_back_exact(tmp_path, make, size):
    blobs, content = Blobs(tmp_path), make(size)

    blob = blobs.put(content)

    assert (blobs.get(blob), blobs.holds(blob, size)) == (content, True)
    assert set(stored(blobs)) == {path for path in blobs.files_of([blob]) if path.is_file()}


def test_a_file_that_looks_like_one_of_the_stores_own_comes_back_exact(tmp_path):
    blobs = Blobs(tmp_path)
    own = blobs.path(blobs.put(text(1000))).read_bytes()

    assert own != text(1000)
    assert blobs.get(blobs.put(own)) == own


def test_a_new_version_of_a_large_file_costs_about_what_changed(tmp_path):
    blobs, content = Blobs(tmp_path), text(300_000)
    blobs.put(content)
    first = size_of(blobs)
    middle = len(content) // 2
    versions = [content + b"end", b"start" + content, content[:middle] + content[middle + 50 :]]

    names = [blobs.put(version) for version in versions]

    assert first < len(content) / 2
    assert size_of(blobs) - first < len(content) / 25
    assert [blobs.get(name) for name in names] == versions


@pytest.mark.parametrize("lines", [10, 1000, 30_000], ids=["plain", "compressed", "in chunks"])
def test_any_flipped_bit_is_caught_and_storing_the_content_again_mends_it(tmp_path, lines):
    blobs, content, dice = Blobs(tmp_path), text(lines), random.Random(lines)
    blob = blobs.put(content)
    for file in stored(blobs) * 5:
        damaged = bytearray(file.read_bytes())
        damaged[dice.randrange(min(len(damaged), dice.choice([20, 10**6])))] ^= 1
        file.write_bytes(damaged)

        # Some bits of a zstd frame's header carry no meaning.
        with contextlib.suppress(MissingBlobError):
            assert blobs.get(blob) == content
        assert blobs.get(blobs.put(content)) == content


def test_a_large_blob_whose_chunk_a_power_cut_left_empty_is_not_taken_for_stored(tmp_path):
    blobs, content = Blobs(tmp_path), text(30_000)
    blob = blobs.put(content)

    blobs.path(blobs.chunks(blob)[1].blob).write_bytes(b"")

    assert not blobs.holds(blob, len(content))
    with pytest.raises(MissingBlobError, match="damaged"):
        blobs.get(blob)


def test_large_content_that_format_1_kept_whole_is_read_and_not_stored_twice(tmp_path):
    blobs, content = Blobs(tmp_path), text(30_000)
    file = blobs.path(digest(content))
    file.parent.mkdir()
    file.write_bytes(content)

    assert blobs.get(blobs.put(content)) == content
    assert stored(blobs) == [file]


def test_a_collection_that_begins_during_a_put_spares_the_chunks_it_shares(tmp_path, monkeypatch):
    blobs, content, rename = Blobs(tmp_path), text(30_000), os.replace
    old = blobs.put(content)

    def collect_first(draft, target):
        with blobs.watching() as claimed:
            for name in [old, *(chunk.blob for chunk in blobs.chunks(old))]:
                blobs.discard(name, unless=claimed)
        rename(draft, target)

    monkeypatch.setattr(os, "replace", collect_first)

    assert blobs.get(blobs.put(content + b"more")) == content + b"more"
    assert not blobs.has(old)


def test_a_large_blob_is_copied_out_in_little_memory_and_never_if_it_is_damaged(tmp_path):
    blobs, content, target = Blobs(tmp_path / "blobs"), text(200_000), tmp_path / "copy"
    blob = blobs.put(content)

    tracemalloc.start()
    blobs.copy_to(target, blob, len(content))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < len(content) / 3
    assert target.read_bytes() == content
    blobs.path(blobs.chunks(blob)[1].blob).write_bytes(b"wrong")
    with pytest.raises(MissingBlobError, match="damaged"):
        blobs.copy_to(target, blob, len(content))
    assert not target.exists()


def test_a_damaged_line_of_what_was_left_to_git_costs_only_that_line(tmp_path):
    damaged, sound = digest(b"one"), digest(b"two")
    Blobs(tmp_path).in_git.note(dict.fromkeys([damaged, sound], Location("a" * 40, "b" * 40)))
    file = tmp_path / "in-git"
    file.write_bytes(b"\xff" + file.read_bytes()[1:])

    blobs = Blobs(tmp_path)

    assert (blobs.has(damaged), blobs.has(sound)) == (False, True)
