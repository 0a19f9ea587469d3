import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from knockon.errors import KnockonError
from knockon.workspace.blobs import Blobs, MissingBlobError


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
