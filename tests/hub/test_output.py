import errno
import itertools
import json
import os
import shutil
import subprocess

import pytest

from lilymix.errors import LilymixError
from lilymix.hub.output import OutputFolder
from lilymix.hub.switch import files_in
from tests.support.folders import RECORDS, contents
from tests.support.lily import save_tiny_lily
from tests.support.tours import save_tiny_action_model


def write(folder, files, kind="robots", fingerprint=None):
    with OutputFolder(folder, kind, writes=files) as output:
        for name, text in files.items():
            (output.stage / name).parent.mkdir(exist_ok=True)
            (output.stage / name).write_text(text)
        output.commit(fingerprint)


def test_a_commit_deletes_only_the_files_that_it_supersedes(tmp_path):
    write(tmp_path, {"README.md": "one", "data/a": "a", "old/b": "b"})
    (tmp_path / "data" / "notes.txt").write_text("mine")
    write(tmp_path, {"README.md": "two", "data/c": "c"})
    assert contents(tmp_path) == {"README.md": b"two", "data/c": b"c", "data/notes.txt": b"mine"}
    assert not (tmp_path / "old").exists()


def test_a_users_readme_is_refused_before_any_work(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(LilymixError, match="was not written by lilymix"), OutputFolder(tmp_path, "robots"):
        pytest.fail("the work started")
    assert [file.name for file in tmp_path.iterdir()] == ["README.md"]


def test_a_users_edits_to_our_files_are_kept(tmp_path):
    write(tmp_path, {"README.md": "one", "extra": "one"})
    (tmp_path / "extra").write_text("edited")
    write(tmp_path, {"README.md": "two"})
    (tmp_path / "README.md").write_text("edited")
    with pytest.raises(LilymixError, match="was changed after"):
        write(tmp_path, {"README.md": "three"})
    assert contents(tmp_path) == {"README.md": b"edited", "extra": b"edited"}


def test_a_failed_first_run_leaves_no_folder(tmp_path):
    with pytest.raises(LilymixError), OutputFolder(tmp_path / "a" / "b", "robots") as output:
        (output.stage / "half").write_text("half")
        raise LilymixError("bad input")
    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_is_refused_and_does_not_disturb_the_first(tmp_path):
    with OutputFolder(tmp_path, "robots") as first:
        (first.stage / "README.md").write_text("first")
        with pytest.raises(LilymixError, match="Another lilymix command"):
            write(tmp_path, {"README.md": "second"})
        first.commit()
    assert contents(tmp_path) == {"README.md": b"first"}


def test_another_kind_of_output_or_an_input_is_not_replaced(tmp_path):
    write(tmp_path, {"README.md": "robots"})
    with pytest.raises(LilymixError, match="holds robots output"):
        write(tmp_path, {"README.md": "lily"}, kind="lily")
    with pytest.raises(LilymixError, match="also an input"), OutputFolder(tmp_path, "robots", inputs=[f"{tmp_path}/."]):
        pytest.fail("the work started")
    assert contents(tmp_path) == {"README.md": b"robots"}


def test_output_is_current_only_with_its_fingerprint_and_all_its_files(tmp_path):
    write(tmp_path, {"README.md": "one", "weights": "one"}, fingerprint="a")
    output = OutputFolder(tmp_path, "robots")
    assert output.is_current("a") and not output.is_current("b")
    (tmp_path / "weights").unlink()
    assert not output.is_current("a")


OLD = {"README.md": "old", "config.json": "old", "reference/weights": "old", "gone/shard": "old"}
NEW = {"README.md": "new", "config.json": "new", "reference/weights": "new", "added/shard": "new"}


def shown(folder):
    return {name: data.decode() for name, data in contents(folder).items()}


def before_each_change(patch, act):
    """Call `act` before each change of a name on disk, except for those that it makes itself."""
    busy = []

    def watched(function):
        def call(*args, **kwargs):
            if not busy:
                busy.append(True)
                try:
                    act()
                finally:
                    busy.clear()
            return function(*args, **kwargs)

        return call

    for name in ("replace", "link", "symlink", "unlink", "rmdir", "mkdir"):
        patch.setattr(os, name, watched(getattr(os, name)))


def states_during(work, folder, monkeypatch):
    """What a kill at each step of `work` would leave, each in another place."""
    states = []

    def keep():
        target = folder.with_name(f"{folder.name}-{len(states)}")
        states.append(shutil.copytree(folder, target, symlinks=True))

    with monkeypatch.context() as patch:
        before_each_change(patch, keep)
        work()
    return states


def refuse_links(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "symlink", refuse)


@pytest.mark.parametrize("old", [OLD, {}], ids=["again", "first"])
def test_a_kill_at_any_step_leaves_all_the_old_files_or_all_the_new(tmp_path, monkeypatch, old):
    folder, mine = tmp_path / "model", {"notes.txt": "mine"}
    write(folder, old, fingerprint="old")
    (folder / "notes.txt").write_text("mine")
    states = states_during(lambda: write(folder, NEW, fingerprint="new"), folder, monkeypatch)
    seen = [shown(state) for state in states]
    switch = seen.index(NEW | mine)
    assert switch > 0 and seen == [old | mine] * switch + [NEW | mine] * (len(seen) - switch)

    for state, files in zip(states, seen, strict=True):
        assert not OutputFolder(state, "robots").is_current("new" if files == old | mine else "old")
        with pytest.raises(LilymixError, match="bad input"), OutputFolder(state, "robots"):
            raise LilymixError("bad input")
        assert shown(state) == files and not any(path.is_symlink() for path in state.rglob("*"))
        write(state, NEW, fingerprint="new")
        assert shown(state) == NEW | mine


@pytest.mark.parametrize("side", [0, -1], ids=["old", "new"])
def test_a_second_kill_while_the_first_is_mended_loses_nothing(tmp_path, monkeypatch, side):
    folder = tmp_path / "model"
    write(folder, OLD)
    states = states_during(lambda: write(folder, NEW), folder, monkeypatch)
    killed = [state for state in states if all((state / name).is_symlink() for name in OLD | NEW)][side]
    files = shown(killed)
    assert files == (OLD, NEW)[side]

    def mend():
        with OutputFolder(killed, "robots"):
            pass

    assert all(shown(state) == files for state in states_during(mend, killed, monkeypatch))


def test_an_error_at_any_step_leaves_plain_files_of_one_commit(tmp_path, monkeypatch):
    write(tmp_path / "counted", OLD)
    steps = len(states_during(lambda: write(tmp_path / "counted", NEW), tmp_path / "counted", monkeypatch))
    for step in range(steps):
        folder, countdown = tmp_path / str(step), itertools.count(step, -1)
        write(folder, OLD)

        def fail(countdown=countdown):
            if next(countdown) == 0:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            before_each_change(patch, fail)
            write(folder, NEW)
        assert shown(folder) in (OLD, NEW) and not any((folder / name).is_symlink() for name in OLD | NEW)


def test_on_a_disk_without_links_a_card_never_lists_a_missing_shard(tmp_path, monkeypatch):
    old, new = {"README.md": "data/a", "data/a": "a"}, {"README.md": "data/b", "data/b": "b"}
    folder = tmp_path / "dataset"
    refuse_links(monkeypatch)
    write(folder, old)
    for state in states_during(lambda: write(folder, new), folder, monkeypatch):
        assert shown(state)["README.md"] in shown(state)
        write(state, new)
        assert shown(state) == new
    assert shown(folder) == new


def test_a_full_disk_is_named_whichever_library_met_it(tmp_path):
    with pytest.raises(LilymixError, match="No space is left"), OutputFolder(tmp_path, "robots"):
        raise RuntimeError("writer failed") from OSError(errno.ENOSPC, "No space left on device")


def keep_work(folder, **options):
    with OutputFolder(folder, "robots", **options) as output:
        (output.private / "thumbnail").write_text("a face")
        (output.stage / "README.md").write_text("card")
        output.commit()
    return output.private / "thumbnail"


def test_work_stays_outside_the_output_and_any_output_around_it(tmp_path):
    kept = [keep_work(tmp_path / "a"), keep_work(tmp_path / "a" / "b" / "c"), keep_work(tmp_path / "d", subfolder="e")]
    assert [file.parent for file in kept] == [tmp_path / f".{name}.lilymix" for name in ("a", "a--b--c", "d--e")]
    assert all(file.exists() for file in kept)
    assert {file.name for name in "ad" for file in files_in(tmp_path / name).values()} <= {"README.md", *RECORDS}
    subprocess.run("git init -q && git add .", shell=True, cwd=tmp_path, check=True)
    added = subprocess.check_output(["git", "ls-files"], cwd=tmp_path, text=True).split()
    assert added == ["a/README.md", "a/b/c/README.md", "d/e/README.md"]


def test_work_outlasts_a_rerun_and_not_the_deletion_of_its_output(tmp_path):
    kept = keep_work(tmp_path / "out")
    with OutputFolder(tmp_path / "out", "robots"):
        assert kept.exists()
    shutil.rmtree(tmp_path / "out")
    with OutputFolder(tmp_path / "out", "robots"):
        assert not kept.exists()


def test_work_inside_a_folder_of_version_0_1_is_moved_out_whatever_step_is_killed(tmp_path, monkeypatch):
    folder, work = (
        tmp_path / "project" / "out",
        {"videos/a.parquet": b"a", "videos/b.parquet": b"b", "reusable.json": b""},
    )
    write(folder, {"README.md": "old", "data/episode.parquet": "rows"})
    ledger = json.loads((folder / ".lilymix" / "written.json").read_text())
    ledger["files"]["data/episode.parquet"] = ["4 bytes"]
    for name, data in {**work, "written.json": json.dumps(ledger).encode()}.items():
        (folder / ".lilymix" / name).parent.mkdir(exist_ok=True)
        (folder / ".lilymix" / name).write_bytes(data)
    monkeypatch.setattr(os, "rename", lambda *args: os.replace(*args))  # noqa: PTH105
    for state in states_during(lambda: write(folder, NEW), folder.parent, monkeypatch):
        write(state / "out", NEW)
        assert contents(state / ".out.lilymix").items() >= work.items()
        assert shown(state / "out") == NEW and set(os.listdir(state / "out" / ".lilymix")) <= RECORDS  # noqa: PTH208


def test_the_top_of_a_disk_keeps_its_work_in_the_cache_unless_machines_share_it(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == tmp_path / "disk")
    kept = keep_work(tmp_path / "disk")
    assert kept.is_relative_to(os.environ["HF_ASSETS_CACHE"]) and kept.exists()
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(LilymixError, match="Give a subfolder"):
        OutputFolder(tmp_path / "disk", "robots")


@pytest.mark.parametrize("umask", [0o002, 0o027, 0o077])
def test_committed_files_and_saved_weights_follow_the_umask(tmp_path, umask):
    before = os.umask(umask)
    try:
        with OutputFolder(tmp_path / "out", "robots") as output:
            (output.stage / "secretive").touch(0o600)
            output.commit()
        save_tiny_lily(tmp_path / "lily")
        save_tiny_action_model(tmp_path / "actions")
    finally:
        os.umask(before)
    files = files_in(tmp_path)
    assert "lily/model.safetensors" in files and "actions/model.safetensors" in files
    assert {name for name, file in files.items() if file.stat().st_mode & 0o777 != 0o666 & ~umask} == set()
