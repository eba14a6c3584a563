"""Rules that Windows has for files. The tests hold on every system."""

import os
import threading

import pytest

from sdkiln.system.files import file_stamp, is_writable
from sdkiln_backends.protocol import sharing
from sdkiln_backends.protocol.records import read_record, write_record
from tests.support.app import wait_until


def test_a_change_is_waited_for_and_a_real_refusal_is_raised(monkeypatch):
    refusals = [PermissionError()] * 3

    def change(value):
        if refusals:
            raise refusals.pop()
        return value

    monkeypatch.setattr(sharing, "PATIENCE", 0)
    with pytest.raises(PermissionError):
        sharing.when_free(change, 1)
    monkeypatch.setattr(sharing, "PATIENCE", 60)
    assert sharing.when_free(change, 1) == 1


def test_a_record_is_replaced_under_a_reader(tmp_path):
    write_record(path := tmp_path / "record.json", 1)
    threading.Timer(0.1, path.open("rb").close).start()
    write_record(path, 2)
    assert read_record(int, path) == 2


def test_a_stamp_sees_a_change_whose_time_was_put_back(tmp_path):
    (path := tmp_path / "model").write_bytes(b"one")
    before, stat = file_stamp(path), path.stat()
    assert file_stamp(path) == before

    def stamp_after_a_change():
        path.write_bytes(b"two")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        return file_stamp(path)

    assert wait_until(lambda: stamp_after_a_change() != before, 10)  # a file's clock ticks coarsely


def test_asking_whether_a_folder_is_writable_leaves_nothing(tmp_path):
    assert (is_writable(tmp_path), is_writable(tmp_path / "absent"), list(tmp_path.iterdir())) == (True, False, [])
