import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from diffssr import DiffssrError
from diffssr.core.files import atomic_folder, atomic_write


def texts(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("graph", "stale"):
        (tmp_path / "out" / name).write_text("old")
    return tmp_path / "out"


def replace(folder):
    with atomic_folder(folder) as draft:
        (draft / "graph").write_text("new")


def strike_after(renames, strike):
    """A `Path.rename` that is followed by `strike` on its nth use."""
    real, done = Path.rename, []

    def rename(source, target):
        done.append(real(source, target))
        if len(done) == renames:
            strike()

    return rename


@pytest.mark.parametrize(
    ("renames", "left"), [(1, {"out/graph": "old", "out/stale": "old"}), (2, {"out/graph": "new"})]
)
def test_an_interrupt_after_either_rename_leaves_one_whole_folder(old, monkeypatch, renames, left):
    monkeypatch.setattr(Path, "rename", strike_after(renames, lambda: signal.raise_signal(signal.SIGINT)))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        replace(old)
    signal.signal(signal.SIGINT, handler)
    assert texts(old.parent) == left


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_between_the_renames_leaves_the_old_folder_in_sight(old):
    if not (child := os.fork()):
        try:
            Path.rename = strike_after(1, lambda: signal.raise_signal(signal.SIGKILL))
            replace(old)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    (previous,) = old.parent.glob("out.previous-*")
    replace(old)
    assert texts(previous) == {"graph": "old", "stale": "old"} and texts(old) == {"graph": "new"}


@pytest.mark.parametrize("name", ["out", "not yet there"])
def test_files_put_in_the_folder_meanwhile_are_kept(old, name):
    with atomic_folder(folder := old.with_name(name)) as draft:
        (draft / "graph").write_text("new")
        (folder / "notes").mkdir(parents=True)
        (folder / "notes/today").write_text("mine")
    assert texts(folder) == {"graph": "new", "notes/today": "mine"} and not list(old.parent.glob("*previous*"))


def test_a_file_edited_meanwhile_is_kept_beside_the_new_folder(old, caplog):
    with atomic_folder(old) as draft:
        (draft / "graph").write_text("new")
        (old / "graph").write_text("edited")
    (previous,) = old.parent.glob("out.previous-*")
    assert texts(old) == {"graph": "new"} and texts(previous) == {"graph": "edited"} and str(previous) in caplog.text


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_is_written_through(old, dangling):
    (link := old.parent / "link.txt").symlink_to(target := old / ("none" if dangling else "graph"))
    with atomic_write(link) as draft:
        draft.write_text("new")
    assert link.is_symlink() and target.read_text() == "new" and draft.suffix == ".txt"


def test_a_fifo_is_sent_the_bytes(tmp_path):
    os.mkfifo(fifo := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(fifo.read_text)
        with atomic_write(fifo) as draft:
            draft.write_text("new")
    assert received.result() == "new" and fifo.is_fifo() and not draft.exists()


@pytest.mark.parametrize("atomic", [atomic_write, atomic_folder])
def test_only_the_writes_own_errors_are_called_so(tmp_path, atomic):
    for error in (TimeoutError("my camera"), OSError(errno.EIO, "my camera"), OSError(errno.ENOSPC, "full", "my.log")):
        with pytest.raises(OSError) as caught, atomic(tmp_path / "out"):
            raise error
        assert caught.value is error
    with pytest.raises(DiffssrError, match=r"Cannot write .*out: full"), atomic(tmp_path / "out"):
        raise OSError(errno.ENOSPC, "full")
    with pytest.raises(DiffssrError, match="Cannot write"), atomic(tmp_path / "out") as draft:
        (draft / "no/such").write_text("")
    assert not list(tmp_path.iterdir())
