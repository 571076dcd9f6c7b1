import argparse
import json

import pytest
from PIL import Image

from sea_cli.main import main
from sea_cli.settings_flags import add_data_flags, given


@pytest.fixture
def data(tmp_path):
    for name in ("a.jpg", "cut.jpg"):
        Image.effect_noise((64, 64), 50).save(tmp_path / name)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1000])
    rows = ["a.jpg,A \x1b[31mdog,train", "a.jpg,Ein Hund,train", "cut.jpg,x,val", "go\x1bne.jpg,y,test"]
    (tmp_path / "a.csv").write_text("\n".join(["image,caption,split", *rows]))
    return str(tmp_path / "a.csv")


def test_json_gives_the_counts_and_every_problem(data, capsys):
    assert main(["inspect", data, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    one = {"images": 1, "captions": 1}
    assert report.pop("splits") == {"train": {"images": 1, "captions": 2}, "validation": one, "test": one}
    [(unreadable, missing)] = report.values()
    assert "line 4" in unreadable and "truncated" in unreadable
    assert "line 5" in missing and "missing" in missing


def test_quick_does_not_decode(data, capsys):
    main(["inspect", data, "--json", "--quick"])
    assert len(json.loads(capsys.readouterr().out)["problems"]) == 1


def test_rows_are_all_that_goes_to_standard_output(data, tmp_path, capsys):
    main(["inspect", data, "--rows"])
    out, err = capsys.readouterr()
    first, _, _ = map(json.loads, out.splitlines())
    captions = ["A \x1b[31mdog", "Ein Hund"]
    assert first == {"image": str(tmp_path / "a.jpg"), "captions": captions, "split": "train"}
    assert "Problems: 1" in err


def test_the_summary_keeps_captions_and_names_as_text(data, capsys):
    main(["inspect", data])
    out = capsys.readouterr().out
    assert out.splitlines()[1].split() == ["train", "1", "2"]
    assert "Problems: 2" in out and "A \\x1b[31mdog" in out and "\x1b" not in out


def test_a_missing_file_gets_one_line(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "no.csv")]) == 1
    assert capsys.readouterr() == ("", f"sea inspect: {tmp_path / 'no.csv'}: no such file or folder.\n")


def test_flags_that_are_not_given_take_the_options_defaults():
    parser = argparse.ArgumentParser()
    add_data_flags(parser)
    assert given(parser.parse_args([])) == {}
    assert given(parser.parse_args(["--test_share", "0", "--allow_urls"])) == {
        "test_share": 0,
        "allow_urls": True,
    }
