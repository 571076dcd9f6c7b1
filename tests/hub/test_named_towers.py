"""A model that names its tower, and does not hold it."""

import json

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from modeling_sea import SEACaptionConfig, SEAError, SEAForImageCaptioning
from tests.hub.stand_in import TOKEN
from tests.tiny import SIZES

TOWER = "org/tower"
PIXELS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def named(hub, tiny_tower, tmp_path):
    """The model's folder, and what its encoder gives for PIXELS. The default cache is left empty."""
    hub.add(TOWER, tiny_tower)
    model = SEAForImageCaptioning.from_tower(TOWER, cache_dir=tmp_path / "first", **SIZES).eval()
    model.save_pretrained(tmp_path / "named", store_tower=False)
    return tmp_path / "named", model.encode(PIXELS)


def holds_tower(folder):
    return any(name.startswith("tower.") for name in load_file(folder / "model.safetensors"))


def test_the_tower_is_fetched_at_the_revision_that_was_trained_with(hub, named):
    folder, expected = named
    assert not holds_tower(folder)
    hub.repositories[TOWER].commit({"model.safetensors": b"replaced since"})
    model = SEAForImageCaptioning.from_pretrained(folder)
    assert torch.equal(model.encode(PIXELS), expected)
    assert not any(weight.requires_grad for weight in model.tower.parameters())


def test_only_the_first_load_says_what_it_downloads(named, caplog):
    for notices in (1, 0):
        caplog.clear()
        SEAForImageCaptioning.from_pretrained(named[0])
        assert caplog.text.count("Downloading the vision tower org/tower (0 MB)") == notices


def test_other_weights_under_the_same_name_are_refused(named, tmp_path):
    (cached,) = (tmp_path / "first").glob("*/snapshots/*/model.safetensors")
    save_file({name: weight + 1 for name, weight in load_file(cached).items()}, cached.resolve())
    with pytest.raises(SEAError, match="not those that this model was trained with"):
        SEAForImageCaptioning.from_pretrained(named[0], cache_dir=tmp_path / "first")


def test_the_callers_cache_and_offline_options_reach_the_tower(hub, named, tmp_path, monkeypatch):
    folder, expected = named
    hub.requests.clear()
    with pytest.raises(SEAError, match="'org/tower' has not been downloaded"):
        SEAForImageCaptioning.from_pretrained(folder, local_files_only=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = SEAForImageCaptioning.from_pretrained(folder, cache_dir=tmp_path / "first")
    assert torch.equal(model.encode(PIXELS), expected) and not hub.requests


def test_the_callers_token_reaches_the_tower_and_is_not_kept(hub, named, monkeypatch):
    hub.repositories[TOWER].private = True
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(SEAError, match="your access"):
        SEAForImageCaptioning.from_pretrained(named[0])
    model = SEAForImageCaptioning.from_pretrained(named[0], token=TOKEN)
    assert TOKEN not in f"{vars(model)} {vars(model.config)} {vars(model.generation_config)}"


def test_the_callers_device_and_dtype_reach_the_tower(named):
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16
    model = SEAForImageCaptioning.from_pretrained(named[0], dtype=dtype, device_map=device)
    assert {(weight.device.type, weight.dtype) for weight in model.parameters()} == {(device, dtype)}


def test_it_is_saved_as_it_was_loaded_and_published_whole(hub, named, tmp_path):
    folder, expected = named
    model = SEAForImageCaptioning.from_pretrained(folder)
    model.save_pretrained(tmp_path / "again")
    model.save_pretrained(tmp_path / "whole", store_tower=True)
    assert not holds_tower(tmp_path / "again")
    assert json.loads((tmp_path / "whole/config.json").read_bytes())["store_tower"]
    whole = SEAForImageCaptioning.from_pretrained(
        tmp_path / "whole", cache_dir=tmp_path / "empty", local_files_only=True
    )
    assert torch.equal(whole.encode(PIXELS), expected)


@pytest.mark.slow
def test_a_published_model_holds_and_credits_its_tower(hub, sea, tiny_tower, tiny_flags, tmp_path):
    hub.add(TOWER, tiny_tower)
    flags = [
        "--vision_tower",
        TOWER,
        "--store_tower",
        "false",
        "--max_steps",
        1,
        "--output_dir",
        tmp_path / "run",
    ]
    assert sea("train", "xe", *tiny_flags, *flags, "--push_to_hub", "--hub_model_id", "org/model")[0] == 0
    assert not holds_tower(tmp_path / "run")
    assert b"base_model: org/tower" in hub.repositories["org/model"].files()["README.md"]
    del hub.repositories[TOWER]
    assert SEAForImageCaptioning.from_pretrained("org/model", cache_dir=tmp_path / "empty").tower


def test_the_constructor_downloads_nothing(hub, named):
    hub.requests.clear()
    with pytest.warns(UserWarning, match="random weights"):
        model = SEAForImageCaptioning(SEACaptionConfig.from_pretrained(named[0]))
    assert model.tower(PIXELS).shape == (2, 17, 32) and model.config.tower_source is None
    for name in ("timm:resnet10t.c3_in1k", "open_clip:RN50-quickgelu/openai"):
        with pytest.warns(UserWarning, match="random weights"):
            SEAForImageCaptioning(SEACaptionConfig(vision_tower=name, image_size=32, **SIZES))
    assert not hub.requests


def test_a_misspelled_hub_tower_gets_a_short_error(hub):
    with pytest.raises(SEAError, match=r"'org/towr'.*Check the spelling") as refusal:
        SEAForImageCaptioning.from_tower("org/towr")
    assert "\n" not in str(refusal.value)
