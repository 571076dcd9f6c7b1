"""Other decoders, precisions and views, through both stages and every command."""

import pytest
import torch
from transformers import pipeline

from modeling_sea.data.batches import ReferenceBatches, Share
from modeling_sea.data.features import Pixels
from modeling_sea.inference.loading import load_captioner
from sea_cli.main import main
from tests.training.runs import first_moment, record, relative_gap, train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("variant", ["--context static", "", "--sea_placement cross --mixed_precision bf16"])
def test_a_recurrent_model_goes_through_every_stage(variant, tiny_tower, shapes, tmp_path, capsys):
    shared = ["--data", str(shapes), "--recipe", "recurrent", "--distillation_weight", "0.01"]
    sizes = f"--vision_tower {tiny_tower} --d_model 32 --batch_size 8 --learning_rate 1e-2 {variant}"
    assert train("xe", tmp_path / "xe", shared, f"{sizes} --max_steps 80 --eval_steps 80") == 0
    assert record(tmp_path / "xe")["best"]["cider"] > 50
    for search in ("beam", "sample"):
        extra = f"--model {tmp_path / 'xe'} --search {search} --max_steps 2 --max_position_embeddings 50"
        precision = record(tmp_path / "xe")["settings"]["mixed_precision"]
        assert train("scst", tmp_path / search, shared, f"{extra} --mixed_precision {precision}") == 0
        assert first_moment(tmp_path / search).any()

    image = str(next(shapes.parent.glob("test_*.png")))
    capsys.readouterr()
    assert main(["explain", image, f"--model={tmp_path / 'sample'}", f"--output={tmp_path / 'a.png'}"]) == 0
    caption, *words = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert pipeline("image-to-text", str(tmp_path / "sample"))(image) == [{"generated_text": caption[1]}]
    assert all((float(gain) >= 2) == ("cross" in variant) for _, gain in words)


def test_bfloat16_gives_nearly_the_gradient_of_float32(tiny_flags, tmp_path):
    for precision in ("no", "bf16"):
        assert (
            train("xe", tmp_path / precision, tiny_flags, f"--max_steps 1 --mixed_precision {precision}") == 0
        )
    assert 0 < relative_gap(first_moment(tmp_path / "bf16"), first_moment(tmp_path / "no")) < 0.1


def test_each_image_is_mirrored_every_other_epoch(trained_run, shapes):
    _, processor = load_captioner(trained_run)
    images = sorted(map(str, shapes.parent.glob("train_*.png")))[:2]
    batches = ReferenceBatches(images, [["a"], ["b"]], [Pixels(processor), Pixels(processor, mirrored=True)])
    first, second = processor(images).pixel_values
    found = [batches.load(Share(epoch, [1, 0]))["images"]["pixel_values"] for epoch in (0, 1)]
    assert torch.equal(torch.cat(found), torch.stack([second.flip(-1), first, second, first.flip(-1)]))
    assert not torch.equal(first, first.flip(-1))


def test_mirrored_features_come_alike_from_the_cache_and_the_tower(tiny_flags, tmp_path):
    runs = {"plain": "", "cached": "--mirror_images", "live": "--mirror_images --cache_features false"}
    for name, extra in runs.items():
        assert train("xe", tmp_path / name, tiny_flags, f"--max_steps 1 {extra}") == 0
    plain, cached, live = (first_moment(tmp_path / name) for name in runs)
    assert 5 * relative_gap(cached, live) < relative_gap(cached, plain)
