import pytest
import torch
from torch.nn import functional as F

from modeling_sea import SEAForImageCaptioning
from modeling_sea.model import linear
from tests.tiny import SIZES


@pytest.mark.skipif(linear._ONEDNN_LINEAR is None, reason="oneDNN is for x86")
def test_a_towers_layers_run_on_onednn_and_give_the_same_features(tiny_tower, monkeypatch):
    tower = SEAForImageCaptioning.from_tower(str(tiny_tower), **SIZES).tower
    pixels, weights, onednn = torch.randn(2, 3, 32, 32), [], linear._ONEDNN_LINEAR
    monkeypatch.setattr(linear, "_ONEDNN_LINEAR", lambda *args: weights.append(args[1]) or onednn(*args))
    found = tower(pixels)
    F.linear(pixels, torch.ones(1, 32))  # and nothing outside the tower does
    assert len(weights) == sum(isinstance(module, torch.nn.Linear) for module in tower.modules())
    monkeypatch.setattr(linear, "_ONEDNN_LINEAR", None)
    torch.testing.assert_close(found, tower(pixels))
