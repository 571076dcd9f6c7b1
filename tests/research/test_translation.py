import gzip
import io
import random
import runpy
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from modeling_sea.research.translation.alignment import align
from modeling_sea.research.translation.bleu_by_length import bleu_by_length
from modeling_sea.research.translation.corpus import read_lines
from modeling_sea.research.translation.training import TranslationRun
from modeling_sea.research.translation.translator import Translator, tokens_of

pytestmark = pytest.mark.slow

main = runpy.run_path(str(Path(__file__).parents[2] / "examples/translate.py"))["main"]
WORDS = {"Hund": "dog", "Katze": "cat", "läuft": "runs", "groß": "big", "Ball": "ball", "rot": "red"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The translation is the words of the source, in reverse."""
    folder, chance = tmp_path_factory.mktemp("corpus"), random.Random(0)
    for split, count in (("train", 400), ("val", 20)):
        sentences = [chance.sample(list(WORDS), chance.randint(2, 5)) for _ in range(count)]
        (folder / f"{split}.de").write_text("".join(" ".join(each) + "\n" for each in sentences))
        (folder / f"{split}.en").write_text(
            "".join(" ".join(map(WORDS.get, s[::-1])) + "\n" for s in sentences)
        )
    return folder


def train(corpus, folder, extra=""):
    files = {"source": "train.de", "target": "train.en", "val_source": "val.de", "val_target": "val.en"}
    flags = [f"--{flag}={corpus / name}" for flag, name in files.items()]
    sizes = "--d_model 64 --batch_size 40 --num_train_epochs 2 --learning_rate 0.01"
    return main(["train", *flags, f"--output_dir={folder}", *sizes.split(), *extra.split()])


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    assert train(corpus, folder, "--num_train_epochs 20 --dropout 0") == 0
    return folder


def test_it_learns_and_scores(trained, corpus, capsys):
    files = [f"--source={corpus / 'val.de'}", f"--target={corpus / 'val.en'}"]
    assert main(["score", f"--model={trained}", *files]) == 0
    _, overall, short = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert overall[:2] == ["all", "20"] and short[0] == "1-8" and float(overall[2]) > 90


def test_an_empty_line_gives_an_empty_line(trained, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\nHund läuft\n \t\nrot Ball\n\n".encode())))
    assert main(["translate", f"--model={trained}"]) == 0
    assert capsys.readouterr().out == "\nruns dog\n\nball red\n\n"


@pytest.mark.parametrize("extra", ["--context static", "", "--sea"])
@torch.no_grad()
def test_padding_changes_no_result(corpus, tmp_path, extra):
    with torch.enable_grad():
        assert train(corpus, tmp_path, extra) == 0
    translator, sentences = Translator.load(tmp_path), ["Hund", "rot groß Katze läuft Ball Hund", "Ball rot"]
    sources, targets = tokens_of(translator.source, sentences), [[5, 6, 7, 2], [8, 2], [9, 5, 2]]
    alone = [translator([source], [target])[0] for source, target in zip(sources, targets, strict=True)]
    assert_close(translator(sources, targets)[0], torch.cat(alone))
    assert translator.translate(sentences) == translator.translate(sentences, batch_size=1)


def test_the_alignment_has_a_row_for_each_word(trained, tmp_path, capsys):
    found = align(Translator.load(trained), "groß Hund läuft", beams=2)
    assert (found.source, found.translation) == (["groß", "Hund", "läuft", "<end>"], ["runs", "dog", "big"])
    assert found.weights.sum(1) == pytest.approx([1, 1, 1])
    command = ["align", f"--model={trained}", r"Hund $\frac$ rot", f"--output={tmp_path / 'a.png'}"]
    assert main(command) == 0
    assert Image.open(tmp_path / "a.png").convert("L").getextrema()[0] < 100
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("stop_at", [4, 10, 13])
def test_a_stopped_run_ends_as_an_unbroken_one(corpus, tmp_path, monkeypatch, stop_at):
    assert train(corpus, tmp_path / "whole") == 0
    learn = TranslationRun._learn

    def learn_until_stopped(run, batch):
        if run.step + 1 == stop_at:
            signal.raise_signal(signal.SIGTERM)
        return learn(run, batch)

    monkeypatch.setattr(TranslationRun, "_learn", learn_until_stopped)
    assert [train(corpus, tmp_path / "broken") for _ in range(3)] == [143, 0, 0]
    for name in ("model.safetensors", "checkpoints/checkpoint-20/model.safetensors"):
        assert_close(*(load_file(tmp_path / run / name) for run in ("whole", "broken")), atol=0, rtol=0)


def test_a_run_stopped_in_its_first_epoch_translates_nothing(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TranslationRun, "_learn", lambda run, batch: signal.raise_signal(signal.SIGTERM) or 0)
    monkeypatch.setattr(TranslationRun, "_validate", lambda run: None)
    assert train(corpus, tmp_path) == 143
    assert main(["align", f"--model={tmp_path}", "Hund", f"--output={tmp_path / 'a.png'}"]) == 1
    assert "has not finished an epoch" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["decoder.json", "model.safetensors", "source/tokenizer.json"])
def test_a_damaged_file_gets_a_message(trained, corpus, tmp_path, capsys, name):
    copy = shutil.copytree(trained, tmp_path / "copy")
    (copy / name).write_text("{")
    assert main(["translate", f"--model={copy}", f"--source={corpus / 'val.de'}"]) == 1
    assert "is damaged" in capsys.readouterr().err


def test_files_of_different_lengths_are_refused_with_both_counts(corpus, tmp_path, capsys):
    assert train(corpus, tmp_path / "run", f"--target={corpus / 'val.en'}") == 1
    assert "train.de has 400 lines, but" in (error := capsys.readouterr().err) and "val.en has 20" in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--context static --sea", "no attention to enhance"),
        ("--d_model 33", "must be even"),
        ("--batch_size 0", "above 0"),
        ("--encoding ascii", "is not ascii"),
        ("--encoding klingon", "no text encoding"),
    ],
)
def test_settings_that_make_no_sense_leave_nothing(corpus, tmp_path, capsys, extra, message):
    assert train(corpus, tmp_path / "run", extra) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_folder_that_holds_something_else_is_left_alone(corpus, trained, capsys):
    assert train(corpus, trained) == 1 and "holds another run, with dropout 0.0" in capsys.readouterr().err
    assert train(corpus, corpus) == 1 and "is not empty" in capsys.readouterr().err


def test_a_line_past_the_limit_is_refused_by_number(trained, tmp_path, capsys):
    (tmp_path / "long").write_text("Hund\n" + "rot " * 300)
    assert main(["translate", f"--model={trained}", f"--source={tmp_path / 'long'}"]) == 1
    assert "Line 2 has 301 tokens" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "für dich\n\nzwei Hunde\n".encode()),
        ("a.txt", "\ufefffür  dich \r\n\r\nzwei\u2028Hunde".encode()),
        ("a.txt", "für dich\r\rzwei Hunde\r".encode()),
        ("a.gz", gzip.compress("für\rdich\n\nzwei Hunde\n".encode(), mtime=0)),
    ],
)
def test_files_as_people_save_them_keep_their_lines(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_lines(tmp_path / name, "utf-8") == ["für dich", "", "zwei Hunde"]


def test_each_sentence_is_scored_with_those_of_its_length():
    sources, right = ["w " * 8, "w " * 9, "w " * 40], "a dog runs on the grass"
    scores, _ = bleu_by_length(sources, [right, "x y z w", right], [right] * 3)
    assert [(name, count, round(bleu)) for name, count, bleu in scores[1:]] == [
        ("1-8", 1, 100),
        ("9-12", 1, 0),
        ("17+", 1, 100),
    ]
