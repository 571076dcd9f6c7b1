import json
import shutil
import zipfile

import pytest
from transformers import pipeline

from examples.coco_submission import main

IDS = {"val2014": [42, 73, 581929], "test2014": [1, 14, 16]}


@pytest.fixture
def flags(trained_run, photos, tmp_path):
    images = [tmp_path / split / f"COCO_{split}_{number:012}.jpg" for split in IDS for number in IDS[split]]
    for photo, image in zip(photos, images, strict=True):
        image.parent.mkdir(exist_ok=True)
        shutil.copy(photo, image)
    return ["--model", str(trained_run), "--images", str(tmp_path), "--output", str(tmp_path / "results.zip")]


def test_the_zip_holds_both_splits_under_the_servers_names(flags, trained_run, photos, tmp_path):
    assert main([*flags, "--partial"]) == 0
    captions = (best["generated_text"] for (best,) in pipeline("image-to-text", model=trained_run)(photos))
    with zipfile.ZipFile(tmp_path / "results.zip") as archive:
        assert {name: json.loads(archive.read(name)) for name in archive.namelist()} == {
            f"captions_{split}_sea_results.json": [
                {"image_id": each, "caption": next(captions)} for each in ids
            ]
            for split, ids in IDS.items()
        }


def test_a_submission_that_the_server_would_refuse_is_not_written(flags, tmp_path, capsys):
    assert main(flags) == 1 and "wants all 40,504" in capsys.readouterr().err
    assert main([*flags, "--name", "my_model"]) == 1 and "letters and digits" in capsys.readouterr().err
    (tmp_path / "test2014/COCO_test2014_000000000014.jpg").write_text("damaged")
    assert main([*flags, "--partial"]) == 1 and "000014.jpg cannot be read" in capsys.readouterr().err
    assert not (tmp_path / "results.zip").exists()
