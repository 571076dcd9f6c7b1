"""Training a model that has a bank of names."""

import json
import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file

from modeling_sea.evaluation.trained_splits import digests_of, stored_trained_images
from modeling_sea.hub.provenance import read_provenance
from modeling_sea.inference.loading import load_captioner
from sea_runtime.locations import SHIPPED
from tests.tiny import OWN_NAME
from tests.training.runs import assert_same_run, latest, record, train

STEPS = "--batch_size 8 --mixed_precision no --num_beams 1 --lr_scheduler_type constant --warmup_steps 0"


def names_in(folder):
    model, processor = load_captioner(folder)
    return [processor.decode(singular) for singular, _ in model.name_bank.spelled()]


def assert_the_pointer_learned_and_the_bank_did_not(run, start):
    after, before = (load_file(each / "model.safetensors") for each in (latest(run), start))
    assert not after["decoder.pointer.forms.weight"].equal(before["decoder.pointer.forms.weight"])
    name = "decoder.pointer.bank.embeddings"
    assert after[name][: len(before[name])].equal(before[name])


@pytest.mark.parametrize("stage", ["xe", "scst"])
def test_either_stage_keeps_the_bank_and_adds_to_it(stage, named_run, own_names, shapes, tmp_path, capsys):
    flags = ["--data", str(shapes), "--model", str(named_run), "--names", str(own_names)]
    assert train(stage, tmp_path, flags, f"{STEPS} --max_steps 2 --teacher_decay 0.9") == 0
    assert "starts both networks" not in capsys.readouterr().err
    assert names_in(tmp_path) == [*names_in(named_run), OWN_NAME]
    assert_the_pointer_learned_and_the_bank_did_not(tmp_path, named_run)
    assert read_provenance(tmp_path, None).stages[0] == read_provenance(named_run, None).stages[0]


@pytest.mark.parametrize("change", ["--max_position_embeddings 40", "--caption_style verbatim"])
def test_a_model_that_is_altered_at_the_start_keeps_its_history(change, named_run, shapes, tmp_path):
    flags = ["--data", str(shapes), "--model", str(named_run)]
    assert train("xe", tmp_path, flags, f"{STEPS} --max_steps 2 {change}") == 0
    assert read_provenance(tmp_path, None).stages[:-1] == read_provenance(named_run, None).stages != []


def test_a_tower_is_tuned_under_a_bank_and_then_takes_no_more_names(named_run, shapes, tmp_path):
    flags = ["--data", str(shapes), "--model", str(named_run)]
    assert train("xe", tmp_path, flags, f"{STEPS} --max_steps 2 --tune_tower_layers 1") == 0
    assert_the_pointer_learned_and_the_bank_did_not(tmp_path, named_run)
    model, processor = load_captioner(tmp_path)
    with pytest.raises(ValueError, match="tuned tower"):
        model.add_names(["wombat"], processor)


def test_a_run_begun_from_base_resumes_after_base_is_replaced(
    trained_run, named_run, shapes, tmp_path, monkeypatch
):
    images = json.loads(shapes.read_bytes())["images"]
    table = "".join(f"{each['filename']},{each['sentences'][0]['raw']}\n" for each in images)
    (tmp_path / "data.csv").write_text(f"image,caption\n{table}")
    flags = ["--data", str(tmp_path / "data.csv"), "--images", str(shapes.parent), "--model", "base"]
    flags += [*STEPS.split(), "--eval_steps", "2", "--teacher_decay", "0.9", "--min_images_to_split", "1"]
    monkeypatch.setitem(SHIPPED, "base", old := shutil.copytree(trained_run, tmp_path / "old"))
    (old / "trained_images.json").unlink()
    assert train("xe", tmp_path / "unbroken", flags, "--max_steps 4") == 0
    assert train("xe", tmp_path / "run", flags, "--max_steps 2") == 0

    # The new one learned from just the photos that the run holds out, so a new run would split otherwise.
    monkeypatch.setitem(SHIPPED, "base", new := shutil.copytree(named_run, tmp_path / "new"))
    known = stored_trained_images(str(tmp_path / "run"))
    held_out = (
        frozenset(digests_of([str(shapes.parent / each["filename"]) for each in images])) - known.digests
    )
    replace(known, digests=held_out, splits=known.splits | {"split_seed": 7}).save(new)
    assert train("xe", tmp_path / "run", flags, "--max_steps 4") == 0
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    assert train("xe", tmp_path / "fresh", flags, "--max_steps 1") == 0
    assert record(tmp_path / "fresh")["settings"]["data_options"]["split_seed"] == 7
