"""A tower gives the same real grid each time, or is refused by name."""

import json

import open_clip
import pytest
import torch
from transformers import AutoConfig, AutoModel

from modeling_sea import BASE, SEACaptionConfig, SEAError, SEAForImageCaptioning
from modeling_sea.model import tower_transformers
from modeling_sea.model.vision_tower import VisionTower, find_library

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def saved(folder, kind, **sizes):
    AutoModel.from_config(AutoConfig.for_model(kind, patch_size=8, **SIZES | sizes)).save_pretrained(folder)
    pixels = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return SEACaptionConfig(vision_tower=str(folder))


def test_vit_mae_shows_every_patch_in_its_place(tmp_path):
    tower = VisionTower.load(saved(tmp_path, "vit_mae", image_size=32), {})
    pixels = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)).repeat(2, 1, 1, 1)
    pixels[1, :, 8:16, 16:24] *= -1
    plain, marked = tower(pixels)
    assert tower.grid_size == (4, 4) and tower(pixels)[1].equal(marked)
    assert (marked - plain)[1:].norm(dim=-1).argmax() == 1 * 4 + 2


def test_a_tower_that_needs_more_than_pixels_is_refused(tmp_path):
    with pytest.raises(SEAError, match=f"{tmp_path.name} cannot be used"):
        VisionTower.load(saved(tmp_path, "siglip2_vision_model"), {})


def test_a_tower_that_draws_at_random_is_refused(tiny_tower, monkeypatch):
    monkeypatch.setattr(tower_transformers, "_forward", lambda *args: (torch.rand(1, 17, 32), None))
    with pytest.raises(SEAError, match="other features each time"):
        SEAForImageCaptioning.from_tower(str(tiny_tower))


@pytest.mark.parametrize("name", ["pit_ti_224", "pit_ti_distilled_224", "crossvit_tiny_240", "coat_tiny"])
def test_a_timm_model_with_no_one_grid_is_refused(name):
    with pytest.raises(SEAError, match=f"timm:{name} cannot be used"):
        VisionTower.build(SEACaptionConfig(vision_tower=f"timm:{name}"))


def test_a_local_file_of_openais_gets_quickgelu_and_any_other_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    assert "ViT-B-32-quickgelu" in open_clip.list_models()
    for file, quick in (("ViT-B-32-OpenAI.bin", True), ("weights.bin", False)):
        (tmp_path / file).touch()
        assert find_library(f"open_clip:ViT-B-32/{file}").describe(None, {})["quick_gelu"] == quick
        assert ("ViT-B-32-quickgelu/weights.bin" in caplog.text) != quick


def test_a_first_run_offline_says_what_to_download(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SEAError, match=r"hf download google/siglip-base-patch16-224 --revision \w{40}"):
        SEAForImageCaptioning.from_pretrained(BASE, cache_dir=tmp_path)
