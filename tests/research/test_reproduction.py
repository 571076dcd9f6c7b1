import hashlib
import json
import multiprocessing
import os
import signal

import pytest

from modeling_sea import SEAError
from modeling_sea.research.reproduction import coco, paper
from tests.hub.conftest import hub  # noqa: F401
from tests.research.coco_stand_in import STEPS, StandInCoco, coco_archives, killed_in, script
from tests.training.runs import assert_same_run, record

pytestmark = pytest.mark.slow

SMALL = (
    "image_size=32 d_model=16 ffn_dim=16 encoder_layers=1 decoder_layers=1 tokenizer=learned vocab_size=300 "
    "batch_size=8 save_steps=1 mixed_precision=no reward=eos label_smoothing_factor=0.1"
)


@pytest.fixture
def words(tmp_path, tiny_tower, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def words(server, work, *flags):
        (tmp_path / "sums").write_text(server.checksums)
        settings = [f"--set={each}" for each in (*SMALL.split(), f"vision_tower={tiny_tower}")]
        return [
            str(tmp_path / work),
            f"--mirror={server.url}",
            f"--checksums={tmp_path}/sums",
            *settings,
            *flags,
        ]

    return words


@pytest.fixture
def reproduce(words):
    return lambda *arguments: script(words(*arguments))


def test_it_downloads_trains_and_publishes(reproduce, shapes, tmp_path, capsys, hub):  # noqa: F811
    flags = "--set=max_steps=2", "--publish=org/sea", "--license=mit", "--force"
    with StandInCoco(shapes) as server:
        assert reproduce(server, "work", *flags[:-1]) == 1 and "no GPU" in capsys.readouterr().err
        assert reproduce(server, "work", *flags, "--set=num_candidates=1") == 1 and not server.requests

        server.most_bytes = 1000
        assert reproduce(server, "work", *flags) == 1 and "again to continue" in capsys.readouterr().err
        whole, server.most_bytes = server.archives["train2014.zip"], None
        server.archives["train2014.zip"] = whole + b"!"
        assert reproduce(server, "work", *flags) == 1 and "checksum" in capsys.readouterr().err
        assert ("/caption_datasets.zip", "bytes=1000-") in server.requests

        server.archives["train2014.zip"] = whole
        assert reproduce(server, "work", *flags) == 0
        rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    [test] = [
        each
        for each in json.loads((tmp_path / "work/scst/scores.json").read_bytes())
        if each["split"] == "test"
    ]
    assert rows[3][-1] == f"{test['metrics']['cider']:.1f}" and rows[4][-1] == "141.2" and test["images"] == 8
    assert sorted(os.listdir(tmp_path / "work/coco")) == ["dataset_coco.json", "train2014", "val2014"]
    assert record(tmp_path / "work/xe")["data"]["images"] == 41
    assert b"license: mit" in hub.repositories["org/sea"].files()["README.md"]


def test_ones_own_archive_is_used_and_never_changed(shapes, tmp_path):
    content = dict(coco_archives(shapes))["val2014.zip"]
    (tmp_path / "val2014.zip").write_bytes(content)
    with pytest.raises(SEAError, match="Move it away"):
        coco.fetch_coco(tmp_path, {"val2014.zip": coco.Archive("unused", "another")})
    coco.fetch_coco(tmp_path, {"val2014.zip": coco.Archive("unused", hashlib.sha256(content).hexdigest())})
    assert (tmp_path / "val2014.zip").read_bytes() == content and len(os.listdir(tmp_path / "val2014")) == 19


def test_a_lack_of_disk_is_named_with_its_remedy(tmp_path, monkeypatch):
    usage = paper.shutil.disk_usage(tmp_path)._replace(free=50e9)
    monkeypatch.setattr(paper.shutil, "disk_usage", lambda _: usage)
    assert (
        "50 GB free, and needs 149. Setting cache_features=false" in paper.shortages(tmp_path, False, True)[0]
    )
    assert "GB free" not in str(paper.shortages(tmp_path, False, False))


def test_the_rehearsal_continues_after_a_kill_in_each_step(words, real_data, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["modeling_sea.training.train", "matplotlib.figure"])
    with StandInCoco(real_data / "coco/subset/dataset.json") as server:
        for step in STEPS:
            command = words(server, "killed", "--rehearse", "--force")
            (child := context.Process(target=killed_in, args=(step, command))).start()
            child.join(300)
            assert child.exitcode == -signal.SIGKILL, step
        for work in ("killed", "unbroken"):  # in children too, which have as many threads as those had
            (
                child := context.Process(target=script, args=[words(server, work, "--rehearse", "--force")])
            ).start()
            child.join(300)
    for stage in ("xe", "scst"):
        assert_same_run(tmp_path / "killed/rehearsal" / stage, tmp_path / "unbroken/rehearsal" / stage)
        assert (tmp_path / "killed/rehearsal" / stage / "test/report.html").is_file()
    assert (tmp_path / "killed/rehearsal/published/README.md").is_file()
