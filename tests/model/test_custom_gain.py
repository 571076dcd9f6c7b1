import math
import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel

from modeling_sea import SEAError, register_gain
from modeling_sea.model.self_enhancement import GAINS, adaptive_gain
from sea_cli.main import main
from tests.tiny import RECURRENT, features, tiny_model


@pytest.fixture
def example():
    yield runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_attention.py"))
    GAINS.pop("entropy", None)


def test_the_examples_gain_has_seas_range_over_visible_keys(example):
    weights = torch.tensor([[1.0, 0, 0], [0.5, 0.5, 0], [0, 1, 0]])
    gains = example["entropy_gain"](weights, torch.ones(3, 3, dtype=torch.bool).tril())
    assert_close(gains[:, 0], torch.tensor([2, math.e + 1, 2]))


@pytest.mark.parametrize("config", [{}, RECURRENT[2]], ids=str)
def test_a_registered_gain_is_the_one_used(example, config):
    model = tiny_model(sea_gain="entropy", sea_suppression=0.5, **config)
    output = model(image_features=features(), labels=torch.full((3, 4), 5), output_attentions=True)
    assert_close(
        output.cross_gains[0], 0.5 * example["entropy_gain"](output.cross_attentions[0], None)[..., 0]
    )


@pytest.mark.slow
def test_a_model_trained_with_it_loads_only_with_it(example, tiny_flags, tmp_path, capsys):
    run = str(tmp_path / "run")
    gain = ["--sea_gain", "entropy", "--sea_placement", "cross", "decoder_self"]
    assert example["main"](["train", "xe", *tiny_flags, *gain, "--max_steps", "3", "--output_dir", run]) == 0
    assert main(["explain", "--model", run, "--caption", "a circle", "--output", f"{run}.png"]) == 0
    del GAINS["entropy"]
    assert main(["caption", "--model", run]) == 1
    assert "register_gain('entropy', function)" in capsys.readouterr().err
    with pytest.raises(SEAError, match="register_gain"):
        AutoModel.from_pretrained(run)


def test_a_gain_that_would_be_silently_wrong_is_refused():
    with pytest.raises(SEAError, match="built in"):
        register_gain("constant", adaptive_gain)
    with pytest.raises(SEAError, match=r"not \(2, 3, 4\)"):
        register_gain("flat", lambda weights, mask: weights.amax(-1))
    assert "flat" not in GAINS
