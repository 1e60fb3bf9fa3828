import os
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest

from tests.standin.hub import DRAFT, NAME, on_loopback
from twinrun.checkpoints import hub
from twinrun.checkpoints.folders import name_of
from twinrun.errors import BadInput, Unreachable
from twinrun.runtimes.docker.node_disk import prune_downloads
from twinrun.runtimes.docker.nodes import LOCAL
from twinrun.suites import gsm8k
from twinrun.suites.audio import recordings

COMMIT = "c" * 40
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
XET_FAILURE = RuntimeError("CAS service error")


@pytest.fixture
def cached(monkeypatch, tmp_path):
    def holding(*files):
        folder = tmp_path / "models--team--model" / "snapshots" / COMMIT
        folder.mkdir(parents=True)
        for file in files:
            (folder / file).touch()
        return folder

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return holding


@pytest.mark.parametrize("failure", [XET_FAILURE, OSError("No space left on device")])
def test_a_download_that_broke_off_is_no_cached_copy(cached, monkeypatch, failure):
    folder = cached("config.json", SHARDS[0])
    about = SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in ("config.json", *SHARDS)])
    monkeypatch.setattr("huggingface_hub.model_info", Mock(return_value=about))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", Mock(side_effect=[folder / "config.json", failure])
    )
    with pytest.raises(Unreachable, match=str(failure)):
        hub.download("team/model", COMMIT, print)


@pytest.mark.parametrize("files", [["config.json", *SHARDS], ["params.json", "consolidated.safetensors"]])
def test_a_whole_copy_serves_when_the_hub_is_silent(cached, monkeypatch, files):
    folder, listing = cached(*files), Mock(side_effect=TimeoutError())
    monkeypatch.setattr("huggingface_hub.model_info", listing)
    assert hub.download("team/model", COMMIT, print) == folder
    assert listing.call_args.kwargs["timeout"]


@pytest.fixture
def served(cached, monkeypatch):
    with on_loopback("hf_ours") as server:
        monkeypatch.setenv("HF_TOKEN", server.token)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.model_info", huggingface_hub.HfApi(server.url).model_info)
        download = huggingface_hub.HfApi(server.url).hf_hub_download
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        monkeypatch.setattr("time.sleep", lambda _: None)
        yield server
        huggingface_hub.close_session()


def names_in(checkpoint):
    return {str(path.relative_to(checkpoint.folder)) for path in checkpoint.folder.rglob("*.*")}


@pytest.mark.parametrize("status", [401, 429, 503])
def test_an_earlier_upload_never_stands_in_for_the_commit_that_the_hub_named(served, status):
    hub.fetch(NAME, None, print)
    served.commit, served.file_status = "d" * 40, status
    with pytest.raises((BadInput, Unreachable), match=NAME):
        hub.fetch(NAME, None, print)
    served.file_status = 200
    assert hub.fetch(NAME, None, print).revision == served.commit


@pytest.mark.parametrize(("revision", "part"), [(None, "checkpoint"), ("v2", "weights"), (None, "documents")])
def test_a_cached_copy_comes_with_a_note(served, revision, part):
    fresh = hub.fetch(DRAFT, revision, print, part)
    served.listing_status = 503
    cached = hub.fetch(DRAFT, revision, print, part)
    assert (cached, fresh.notes, name_of(cached.folder)) == (fresh, (), "draft")
    [note] = cached.notes
    assert all(words in note for words in ("did not answer", served.commit[:12], "may be old"))


def test_a_speech_models_codec_is_fetched_and_copies_of_its_weights_are_not(served):
    needed = {"config.json", "model.safetensors", "codec.pth", "speaker.onnx", "speech_tokenizer.onnx"}
    copies = {"pytorch_model.bin", "consolidated.00.pth", "model.onnx", "onnx/encoder.onnx", "q4.gguf"}
    served.repositories["team/voice"] = {name: name.encode() for name in needed | copies}
    assert names_in(hub.fetch("team/voice", None, print, "documents")) == {"config.json"}
    assert names_in(hub.fetch("team/voice", None, print)) == needed


def test_only_a_checkpoint_needs_a_config(served):
    served.repositories["team/adapter"] = {"adapter_config.json": b"{}", "adapter_model.bin": b"1"}
    assert len(names_in(hub.fetch("team/adapter", None, print, "weights"))) == 2
    with pytest.raises(BadInput, match="has no config"):
        hub.fetch("team/adapter", None, print)


def test_only_downloads_that_nobody_writes_to_are_pruned(cached, tmp_path):
    blobs = cached().parents[1] / "blobs"
    blobs.mkdir()
    for name in ("whole", "killed.1f.incomplete", "busy.2e.incomplete"):
        (blobs / name).write_text("12345")
        if not name.startswith("busy"):
            os.utime(blobs / name, (0, 0))
    assert [prune_downloads(LOCAL, tmp_path, dry_run=dry) for dry in (True, False, False)] == [[5], [5], []]
    assert {path.name for path in blobs.iterdir()} == {"whole", "busy.2e.incomplete"}


def test_gsm8k_is_unavailable_when_its_transfer_fails(cached, monkeypatch):
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", Mock())
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=XET_FAILURE))
    assert not gsm8k.gsm8k_available(None)


def test_a_data_set_without_data_is_not_worth_trying_again(monkeypatch, tmp_path):
    from datasets.data_files import EmptyDatasetError
    from datasets.exceptions import DataFilesNotFoundError

    for failure in (EmptyDatasetError, DataFilesNotFoundError):
        monkeypatch.setattr("datasets.load_dataset", Mock(side_effect=failure("no files")))
        with pytest.raises(BadInput, match="is no data set"):
            recordings.download("team/calls", 1, tmp_path, print)
