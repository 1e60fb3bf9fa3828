"""The folder that stock keeps on a node for the arms that are held to it."""

from datetime import UTC, datetime

import pytest

from twinrun.errors import ProofFailed
from twinrun.runtimes import shelves
from twinrun.runtimes.base import Shelf

STOCK, AFTER = Shelf("ab", writable=True), Shelf("ab", writable=False)


def write(folder, shelf, name, text="1"):
    with shelves.opened(folder, shelf) as files:
        (files / name).write_text(text)
    return files


def test_a_file_that_after_adds_is_noticed(tmp_path):
    files = write(tmp_path, STOCK, "a")
    with pytest.raises(ProofFailed, match="files/b changed"):
        write(tmp_path, AFTER, "b")
    assert list(files.iterdir()) == []


def test_another_stock_arm_may_add_files_but_excuses_no_change(tmp_path):
    write(tmp_path, STOCK, "a")
    with shelves.opened(tmp_path, AFTER):
        write(tmp_path, STOCK, "b")
    with shelves.opened(tmp_path, STOCK) as files:
        with shelves.opened(tmp_path, AFTER):
            (files / "c").touch()
        with pytest.raises(ProofFailed, match="files/a changed"):
            write(tmp_path, AFTER, "a", "22")


def test_another_stock_arm_may_delete_files_and_after_may_not(tmp_path):
    write(tmp_path, STOCK, "a")
    write(tmp_path, STOCK, "b")
    with shelves.opened(tmp_path, AFTER), shelves.opened(tmp_path, STOCK) as files:
        (files / "a").unlink()
    with pytest.raises(ProofFailed, match="files/b changed"), shelves.opened(tmp_path, AFTER) as files:
        (files / "b").unlink()


def test_what_a_killed_run_left_is_not_shown(tmp_path):
    (write(tmp_path, STOCK, "a") / "half").touch()
    with shelves.opened(tmp_path, AFTER) as files:
        assert list(files.iterdir()) == []


def test_a_shelf_is_pruned_by_its_last_use(tmp_path):
    files = write(tmp_path, STOCK, "a")
    assert shelves.prune(tmp_path, datetime(2020, 1, 1, tzinfo=UTC), dry_run=False) == []
    later = datetime(2200, 1, 1, tzinfo=UTC)
    with shelves.opened(tmp_path, STOCK):
        assert shelves.prune(tmp_path, later, dry_run=False) == []
    assert (shelves.prune(tmp_path, later, dry_run=True), files.exists()) == (["ab"], True)
    assert (shelves.prune(tmp_path, later, dry_run=False), files.exists()) == (["ab"], False)
