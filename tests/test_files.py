"""Outputs appear whole or not at all, and never cost the user a good file."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from undula import UndulaError
from undula.files import SetAside, claiming, replacing, write_together

WRITER = """
import sys, pathlib, undula.files as files
path = pathlib.Path(sys.argv[1])
with files.claiming(path, force=True), files.replacing(path) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def write(path, text):
    with replacing(path) as scratch:
        scratch.write_text(text)


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def start_writing(path, prelude=""):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", prelude + WRITER, path], **pipes)
    process.stdout.readline()
    return process


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "a.nii.gz").write_text("old")
    return path


@pytest.mark.parametrize("bits", [0o600, 0o640, 0o444, 0o666])
def test_the_mode_is_kept_and_the_scratch_is_private(old, bits):
    old.chmod(bits)
    with replacing(old) as scratch:
        scratch.write_text("new")
        assert (scratch.name, mode(scratch.parent) & 0o77) == (old.name, 0)
    assert (mode(old), contents(old.parent)) == (bits, {old.name: "new"})


def test_a_new_file_has_the_usual_mode(old):
    write(new := old.with_name("b" * 255), "new")
    assert mode(new) == mode(old)


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_is_written_through(old, dangling):
    (link := old.with_name("link.png")).symlink_to(old.name)
    if dangling:
        old.unlink()
    with claiming(link, force=not dangling):
        write(link, "new")
    assert link.is_symlink()
    assert old.read_text() == "new"


def test_a_pipe_is_fed_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.png")
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(pipe.read_text)
        write(pipe, "new")
    assert (heard.result(), pipe.is_fifo()) == ("new", True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_writer_leaves_nothing(old, number):
    with start_writing(old) as process:
        process.send_signal(number)
        process.stdout.read()  # It ends when the clean-up, which shares it, has.
    assert contents(old.parent) == {old.name: "old"}


def test_what_a_power_cut_left_is_swept_by_the_next_write(old):
    with start_writing(
        old, "import undula.files.scratch as s; s._CLEAN_UP = ('/missing',)"
    ) as process:
        process.kill()
    assert len(contents(old.parent)) == 3
    with claiming(old, force=True):
        write(old, "new")
    assert contents(old.parent) == {old.name: "new"}


def test_a_claimed_output_is_refused_to_others_by_any_name(old):
    (link := old.with_name("link")).symlink_to(old)
    with start_writing(old):
        for path in (old, link):
            with pytest.raises(UndulaError, match="Another command"), claiming(path, force=True):
                pass
    assert old.read_text() == "half"


def test_an_output_that_appears_meanwhile_is_kept_and_so_is_the_result(tmp_path):
    with claiming(path := tmp_path / "a.nii.gz"):
        path.write_text("theirs")
        with pytest.raises(SetAside, match=r"a\.2\.nii\.gz"):
            write(path, "ours")
    assert contents(tmp_path) == {"a.nii.gz": "theirs", "a.2.nii.gz": "ours"}


def test_threads_that_save_to_one_path_leave_one_whole_file(old):
    texts = [str(number) * 1000 for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [old] * len(texts), texts))
    assert list(contents(old.parent)) == [old.name]
    assert old.read_text() in texts


@pytest.mark.parametrize("failing", range(4))
def test_files_that_belong_together_are_never_mixed(tmp_path, monkeypatch, failing):
    write_together({tmp_path / name: b"old" for name in "ab"})
    rename, seen = Path.replace, []

    def unreliable(source, target):
        seen.append(set(contents(tmp_path).values()))
        if len(seen) == failing + 1:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(KeyboardInterrupt):
        write_together({tmp_path / name: b"new" for name in "ab"})
    assert contents(tmp_path) == {"a": "old", "b": "old"}
    assert not any({"old", "new"} <= state for state in seen)
