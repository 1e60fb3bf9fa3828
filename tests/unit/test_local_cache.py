import errno
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from twinrun.checkpoints.local import local_checkpoint
from twinrun.errors import BadInput, NodeFault
from twinrun.local.archives import Link, tar_stream, tree
from twinrun.local.cache import built
from twinrun.local.environments import local_environment
from twinrun.local.images import local_image


def fill(folder):
    (folder / "whole").touch()


def test_a_folder_is_built_once(tmp_path):
    folder = built(tmp_path / "thing", fill, print)
    assert built(folder, lambda _: pytest.fail("built again"), print) == tmp_path / "thing"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), NodeFault)],
)
def test_a_build_that_stops_leaves_nothing(tmp_path, fault, raised):
    def stop(folder):
        fill(folder)
        raise fault

    with pytest.raises(raised):
        built(tmp_path / "thing", stop, print)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_what_a_killed_build_left_is_not_kept(tmp_path):
    (tmp_path / "thing.partial" / "half").mkdir(parents=True)
    assert [path.name for path in built(tmp_path / "thing", fill, print).iterdir()] == ["whole"]


def test_a_second_builder_waits_and_takes_the_first_ones_folder(tmp_path):
    folder, waiting, second = tmp_path / "thing", threading.Event(), []

    def first(partial):
        second.append(pool.submit(built, folder, lambda _: 1 / 0, lambda _: waiting.set()))
        assert waiting.wait(60)
        assert not folder.exists()
        fill(partial)

    with ThreadPoolExecutor() as pool:
        built(folder, first, print)
    assert (second[0].result() / "whole").exists()


def test_a_cache_that_cannot_be_written_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NodeFault, match="TWINRUN_CACHE"):
        built(tmp_path / "file" / "thing", fill, print)


@pytest.mark.parametrize(
    ("make", "known"),
    [
        (local_checkpoint, "local:smollm2-135m-nvfp4"),
        (local_environment, "local:vllm-0.29.0"),
        (lambda name, cache, say: local_image(name, None, cache, say), "local:vllm-0.29.0"),
    ],
)
def test_an_unknown_name_lists_the_known_ones_and_builds_nothing(tmp_path, make, known):
    with pytest.raises(BadInput, match=f"'local:../nothing'.*{known}"):
        make("local:../nothing", tmp_path, print)
    assert not list(tmp_path.iterdir())


def test_an_archive_reads_back_with_its_times_links_and_modes(tmp_path):
    (tmp_path / "skipped.pyc").touch()
    (large := tmp_path / ("é" * 100)).write_bytes(bytes(range(256)) * 9001)
    files = tree(tmp_path, "/a/b", without=["*.pyc"]) | {"/run": b"#!sh", "/link": Link("run"), "/tmp": None}
    with tarfile.open(fileobj=io.BytesIO(b"".join(tar_stream(files)))) as archive:
        members = {member.name: member for member in archive}
        assert archive.extractfile(f"a/b/{large.name}").read() == large.read_bytes()
    assert list(members) == ["a", "a/b", f"a/b/{large.name}", "link", "run", "tmp"]
    assert members[f"a/b/{large.name}"].mtime == int(large.stat().st_mtime)
    assert (members["link"].linkname, members["run"].mode, members["tmp"].mode) == ("run", 0o755, 0o1777)
