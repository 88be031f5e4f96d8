import os
import subprocess
import sys

import pytest

from passes.trt.serving import disk
from passes.trt.serving.disk import DiskCache


def name(number):
    return f"{number:064x}.plan"


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-1], lambda b: b[:5], lambda b: b + b"!", lambda b: b[:-1] + b"?", lambda b: b"x" * 99],
)
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = DiskCache(tmp_path / "new/folder", 1000)
    assert cache.get(name(1)) is None
    cache.put(name(1), b"plan")
    assert cache.get(name(1)) == b"plan"
    path = tmp_path / "new/folder" / name(1)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(name(1)) is None


def test_another_format_version_is_named_and_ignored(tmp_path, monkeypatch):
    cache = DiskCache(tmp_path, 1000)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "FORMAT_VERSION", 99)
        cache.put(name(1), b"plan")
    with pytest.warns(RuntimeWarning, match="format version 99"):
        assert cache.get(name(1)) is None


def test_the_least_recently_used_go_and_other_files_stay(tmp_path):
    cache = DiskCache(tmp_path, 3500)
    for other in ("notes.plan", "graphpass-old.part", "graphpass-new.part"):
        (tmp_path / other).write_bytes(bytes(5000))
    os.utime(tmp_path / "notes.plan", (0, 0))
    os.utime(tmp_path / "graphpass-old.part", (0, 0))
    for number in (1, 2, 3):
        cache.put(name(number), bytes(1000))
        os.utime(tmp_path / name(number), (number, number))
    cache.get(name(1))
    cache.put(name(4), bytes(1000))
    assert set(os.listdir(tmp_path)) == {name(1), name(3), name(4), "notes.plan", "graphpass-new.part"}
    with pytest.warns(RuntimeWarning, match="does not fit"):
        cache.put(name(5), bytes(3500))
    assert cache.get(name(4)) == bytes(1000)


def test_a_folder_that_cannot_be_written_warns_once(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file/cache", 1000)
    with pytest.warns(RuntimeWarning, match="cannot write") as caught:
        cache.put(name(1), b"a")
        cache.put(name(2), b"b")
    assert len(caught) == 1
    assert cache.get(name(1)) is None


WORKER = """
import runpy, sys
cache = runpy.run_path(sys.argv[1])["DiskCache"](sys.argv[2], 350_000)
for turn in range(150):
    name, content = f"{turn % 5:064x}.plan", bytes([turn % 5]) * 100_000
    cache.put(name, content)
    assert cache.get(name) in (content, None)
"""


def test_processes_share_a_folder(tmp_path):
    command = [sys.executable, "-W", "error", "-c", WORKER, disk.__file__, tmp_path]
    workers = [subprocess.Popen(command) for _ in range(3)]
    assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    entries = os.listdir(tmp_path)
    assert 1 <= len(entries) <= 3
    assert all(len(DiskCache(tmp_path, 1).get(entry)) == 100_000 for entry in entries)
