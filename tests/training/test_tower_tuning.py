"""Tuned weights are learned, cached around, resumed and carried everywhere that a model goes."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

import modeling_sea as sea
from modeling_sea.data.features import FeatureCache, Pixels
from modeling_sea.inference.loading import load_captioner, load_models, open_captioner
from modeling_sea.model.fingerprint import fingerprint, weights_fingerprint
from modeling_sea.training.settings import resolve_settings
from modeling_sea.training.tower_tuning import merged, start_tuning
from modeling_sea.training.xe import with_own_words
from sea_cli.main import main
from sea_runtime.captioner import Decoding
from tests.model.test_towers import clip_files  # noqa: F401
from tests.tiny import SIZES, features, tiny_model
from tests.training.runs import assert_same_run, latest, record, train

WAYS = {"blocks": "--tune_tower_layers 1 --tower_learning_rate 1e-3", "lora": "--tower_lora_rank 2"}
STEADY = "--lr_scheduler_type constant --warmup_steps 0 --eval_steps 2"


def tuning(**given):
    return resolve_settings("xe", given)


@pytest.mark.filterwarnings("ignore:.*random weights")
@pytest.mark.usefixtures("clip_files")
@pytest.mark.parametrize("way", [{"tune_tower_layers": 1}, {"tower_lora_rank": 2}])
@pytest.mark.parametrize(
    "name",
    [
        "open_clip:tiny-RN",
        "open_clip:tiny-ViT",
        "timm:test_vit",
        "timm:test_resnet",
        "timm:test_convnext",
        None,
    ],
)
def test_every_family_gets_gradients_in_just_what_is_tuned(name, way, tiny_dual_encoder):
    chosen = (
        {"vision_tower": name} if name else {"vision_tower": str(tiny_dual_encoder), "embedding_cells": 1}
    )
    model = sea.SEAForImageCaptioning(sea.SEACaptionConfig(image_size=32, **chosen, **SIZES)).eval()
    pixels, tower = torch.randn(3, 3, 32, 32), model.tower
    before, names = tower(pixels), set(tower.state_dict())
    start_tuning(model, tuning(**way))
    found = tower.tail(tower.trunk(pixels)) if tower.tail_blocks else tower(pixels)
    torch.testing.assert_close(found, before, atol=1e-4, rtol=1e-4)
    found.square().sum().backward()
    assert {key for key, weight in tower.named_parameters() if weight.grad is not None} == tower.tuned_names
    assert 0 < len(tower.tuned_names) < len([*tower.parameters()])

    with torch.no_grad():
        for key in tower.tuned_names:
            tower.get_parameter(key).normal_(std=0.3)
        after, saved = tower(pixels), merged(model).tower
    assert not torch.equal(after, before) and set(saved.state_dict()) == names
    torch.testing.assert_close(saved(pixels), after, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(tower(pixels), after, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_tuned_run_resumes_exactly(tmp_path, stage, flags, way):
    extra = f"{WAYS[way]} {STEADY} --max_steps"
    for folder, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        assert train(stage, tmp_path / folder, flags, f"{extra} {steps}") == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    teacher = load_file(latest(tmp_path / "whole") / "teacher.safetensors")
    assert any(name.startswith("tower.") for name in teacher)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_tuned_weights_go_wherever_the_model_does(tmp_path, trained_run, shapes, pictures, way, caplog):
    run, start = tmp_path / "run", ["--data", str(shapes), "--mixed_precision", "no"]
    extra = f"{WAYS[way]} {STEADY} --max_steps 2 --store_tower false"
    assert train("xe", run, start, f"--model {trained_run} {extra}") == 0
    (tuned, processor), (frozen, _) = load_captioner(run), load_captioner(trained_run)
    assert fingerprint(tuned.tower) != fingerprint(frozen.tower) and not tuned.tower.is_trainable
    assert record(run)["best"]["record"]["weights"] == weights_fingerprint(tuned) and tuned.confidence
    assert sea.evaluate(run, shapes, "validation").metrics == pytest.approx(
        record(run)["best"]["record"]["metrics"]
    )
    assert (
        len({FeatureCache(tmp_path, each.tower, Pixels(processor)).folder for each in (tuned, frozen)}) == 2
    )
    assert load_models([run, trained_run])[0].tower.leaders == [0, 1]

    def scores(model):
        return [
            each.captions[0].score for each in open_captioner([str(model)]).stream(pictures, Decoding(top=1))
        ]

    assert main(["publish", str(run), "a/b", "--dry_run", str(tmp_path / "published")]) == 0
    sea.export_model(run, tmp_path / "exported")
    for copy in ("published", "exported"):
        assert scores(tmp_path / copy) == pytest.approx(scores(run), abs=1e-3)
    assert "tuned" in (tmp_path / "published/README.md").read_text("utf-8")

    for name, more in (("again", WAYS[way]), ("frozen", "")):
        assert train("scst", tmp_path / name, start, f"--model {run} --max_steps 1 {more}") == 0
    assert fingerprint(load_captioner(latest(tmp_path / "frozen"))[0].tower) == fingerprint(tuned.tower)
    assert caplog.text.count("starts both networks") == (1 if way == "blocks" else 2)

    shutil.copy(trained_run / "model.safetensors", run)
    assert train("xe", run, start, f"--model {trained_run} {extra}") == 0
    assert weights_fingerprint(load_captioner(run)[0]) == record(run)["best"]["record"]["weights"]


def test_a_tower_that_is_unfrozen_by_hand_learns_and_is_saved(trained_run, pictures, tmp_path):
    model, processor = load_captioner(trained_run)
    model.config.tower_source, before = {"revision": "a", "sha256": "b"}, fingerprint(model.tower)
    model.requires_grad_(True).train()(**processor(pictures[0], "a shape")).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.save_pretrained(tmp_path, store_tower=False)
    assert before != fingerprint(model.tower) == fingerprint(AutoModel.from_pretrained(tmp_path).tower)
    assert json.loads((tmp_path / "config.json").read_bytes())["tuned_tower"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--tune_tower_layers 2", "at most 1"),
        ("--tune_tower_layers 1 --tower_lora_rank 2", "not both"),
        ("--tower_learning_rate 1e-4", "does nothing alone"),
    ],
)
def test_what_cannot_be_tuned_is_refused(tmp_path, tiny_flags, extra, message, capsys):
    assert train("xe", tmp_path, tiny_flags, extra) == 1 and message in capsys.readouterr().err


def test_scheduled_sampling_feeds_each_word_from_the_step_before():
    model, given = tiny_model(), torch.randint(3, 30, (3, 2, 6))
    model.decoder.head.weight.data.mul_(1000)  # so that it draws its best word
    inputs = {"image_features": features(), "decoder_input_ids": given, "real_positions": torch.arange(36)}
    own = with_own_words(model, inputs, 1)
    assert torch.equal(own[..., 0], given[..., 0]) and torch.equal(with_own_words(model, inputs, 0), given)
    assert torch.equal(own[..., 1:], model(**inputs).logits.argmax(-1).view_as(given)[..., :-1])


@pytest.mark.slow
def test_scheduled_sampling_begins_with_the_second_epoch(tmp_path, tiny_flags):
    for name, extra in (("plain", ""), ("sampled", "--scheduled_sampling 0.25")):
        assert train("xe", tmp_path / name, tiny_flags, f"--max_steps 9 --logging_steps 3 {extra}") == 0
    plain, sampled = (
        [e["loss"] for e in record(tmp_path / n)["history"] if "loss" in e] for n in ("plain", "sampled")
    )
    assert plain[:2] == sampled[:2] and plain[2] != sampled[2]
