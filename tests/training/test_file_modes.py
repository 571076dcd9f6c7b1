import os
import stat

import pytest

from modeling_sea import SEAForImageCaptioning
from tests.training.runs import train

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there are no modes")


@pytest.fixture
def shared_with_the_group():
    before = os.umask(0o027)
    yield 0o640
    assert os.umask(before) == 0o027


def modes(folder):
    return {file: stat.S_IMODE(file.stat().st_mode) for file in folder.rglob("*.safetensors")}


@pytest.mark.slow
def test_a_runs_weights_and_features_follow_the_umask(tiny_flags, tmp_path, shared_with_the_group):
    assert (
        train("xe", tmp_path / "run", tiny_flags, f"--max_steps 1 --feature_cache_dir {tmp_path}/cache") == 0
    )
    found = modes(tmp_path)
    assert {file.stem for file in found} > {"model", "teacher", "other_network"} and modes(tmp_path / "cache")
    assert set(found.values()) == {shared_with_the_group}


def test_shards_follow_the_umask_and_other_files_are_left_alone(trained_run, tmp_path, shared_with_the_group):
    private = tmp_path / "model_of_mine.safetensors"
    private.touch(0o600)
    SEAForImageCaptioning.from_pretrained(trained_run).save_pretrained(tmp_path, max_shard_size="100KB")
    found = modes(tmp_path)
    assert found.pop(private) == 0o600
    assert len(found) > 1 and set(found.values()) == {shared_with_the_group}


@pytest.mark.parametrize("size", ["100KB", "1GB"])
def test_a_variant_follows_the_umask(trained_run, tmp_path, shared_with_the_group, size):
    model = SEAForImageCaptioning.from_pretrained(trained_run)
    model.save_pretrained(tmp_path, variant="fp32", max_shard_size=size)
    assert set(modes(tmp_path).values()) == {shared_with_the_group}
