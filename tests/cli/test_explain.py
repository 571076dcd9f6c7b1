from pathlib import Path

import pytest
from PIL import Image

from sea_cli.main import main


@pytest.fixture
def sea(trained_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        return main([*words, "--model", str(trained_run)]), *capsys.readouterr()

    return run


def test_it_explains_each_word_of_the_caption_that_sea_caption_gives(sea):
    status, out, _ = sea("explain")
    first, *words = out.splitlines()
    assert status == 0 and first == sea("caption")[1].strip()
    assert [line.split("\t")[0] for line in words] == first.split("\t")[1].split()
    assert all(2 < float(line.split("\t")[1]) / 0.3 < 3.72 for line in words)  # `small` has a = 0.3
    with Image.open("grace_hopper-attention.png") as picture:
        assert picture.format == "PNG" and picture.width > 900


def test_a_file_is_replaced_only_when_asked(sea):
    Path("mine.jpg").write_text("mine")
    status, _, err = sea("explain", "--output", "mine.jpg")
    assert status == 1 and "--overwrite" in err and Path("mine.jpg").read_text() == "mine"
    assert sea("explain", "--output", "mine.jpg", "--overwrite", "--caption", "a $5 hat")[0] == 0
    assert Path("mine.jpg").read_bytes().startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nope.jpg"], "no such file"),
        (["--caption", "..."], "0 tokens"),
        (["--caption", "a " * 99], "99 tokens"),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_picture(sea, words, message):
    status, _, err = sea("explain", *words)
    assert status == 1 and message in err and not list(Path().iterdir())
