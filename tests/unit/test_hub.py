from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from twinrun import hub
from twinrun.errors import BadInput, Unreachable
from twinrun.suites import gsm8k, recordings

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
