"""Starting runs, and reading what they leave."""

import json

import torch
from safetensors.torch import load_file

from modeling_sea.training.run.checkpoints import Checkpoints
from sea_cli.main import main


def command(stage, folder, flags, extra=""):
    return ["train", stage, *flags, "--output_dir", str(folder), "--disable_tqdm", *extra.split()]


def train(stage, folder, flags, extra=""):
    return main(command(stage, folder, flags, extra))


def record(folder):
    return json.loads((folder / "run.json").read_text())


def latest(folder):
    return Checkpoints(folder / "checkpoints").latest()


def all_weights(folder):
    """The last student and teacher, and the best pair."""
    files = [latest(folder) / "model.safetensors", latest(folder) / "teacher.safetensors"]
    return [
        load_file(file)
        for file in (*files, folder / "model.safetensors", folder / "other_network.safetensors")
    ]


def assert_same_run(folder, expected):
    torch.testing.assert_close(all_weights(folder), all_weights(expected), atol=0, rtol=0)
    assert record(folder)["best"] == record(expected)["best"]
    assert (folder / "scores.json").read_text() == (expected / "scores.json").read_text()


def first_moment(folder):
    """After one step, Adam's first moment is a tenth of the gradient."""
    state = torch.load(latest(folder) / "optimizer.pt", weights_only=True)["state"]
    return torch.cat([each["exp_avg"].flatten() for each in state.values()])


def relative_gap(found, expected):
    assert expected.norm() > 0
    return ((found - expected).norm() / expected.norm()).item()
