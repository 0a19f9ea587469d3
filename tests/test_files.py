import os

from knockon import files


def test_a_durable_write_syncs_its_content_before_the_rename_and_its_folder_after(
    tmp_path, monkeypatch
):
    file = tmp_path / "journal"
    file.write_bytes(b"old")
    synced = []

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, file.read_bytes()))

    monkeypatch.setattr(os, "fsync", note)

    files.replace_file(file, b"new", durable=True)

    assert synced == [(file.stat().st_ino, b"old"), (tmp_path.stat().st_ino, b"new")]


def test_a_pipe_in_a_files_place_does_not_block_its_reader(tmp_path):
    os.mkfifo(tmp_path / "pipe")

    with files.opened(tmp_path / "pipe") as descriptor:
        assert os.read(descriptor, 1) == b""
