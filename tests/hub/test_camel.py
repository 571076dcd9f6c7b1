import os
import re
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor, pipeline

from modeling_sea.model.caption_search import real_tokens


def camel_weights(vocabulary=40, features=24, slots=4, seed=0):
    """Random weights under CaMEL's names: width 16, one head, 2 encoder layers and 1 meshed decoder layer."""
    linears = {"encoder.fc": (16, features)}
    shapes = {
        "encoder.pos_emb.weight": (501, features),
        "decoder.word_emb.weight": (vocabulary, 16),
        "decoder.pos_emb.weight": (9, 16),
        "decoder.fc.weight": (vocabulary, 16),
        "decoder.running_seq": (1,),
    }
    encoders, decoder = ["encoder.layers.0", "encoder.layers.1"], "decoder.layers.0"
    attentions = [*(f"{layer}.mhatt" for layer in encoders), f"{decoder}.self_att", f"{decoder}.enc_att"]
    forwards = [f"{layer}.pwff" for layer in (*encoders, decoder)]
    for block in attentions:
        linears |= {f"{block}.attention.fc_{each}": (64, 16) for each in "qkv"}
        linears[f"{block}.attention.fc_o"] = (16, 64)
    for block in forwards:
        linears |= {f"{block}.fc1": (8, 16), f"{block}.fc2": (16, 8)}
    linears |= {f"{decoder}.fc_alpha.{level}": (16, 32) for level in range(2)}
    linears |= {f"{block}.layer_norm": (16,) for block in ("encoder", *attentions, *forwards)}
    for name, shape in linears.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    if slots:
        shapes |= {f"{block}.attention.m_{each}": (1, slots, 64) for block in attentions[:2] for each in "kv"}
    seeded = torch.Generator().manual_seed(seed)
    return {name: torch.randn(shape, generator=seeded) / 2 for name, shape in shapes.items()}


def pack(path, teacher, student=None):
    """As CaMEL saves: both networks, beside the optimizer and NumPy's scalars and arrays."""
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()
    content = {
        "state_dict_t": teacher,
        "state_dict_o": student or teacher,
        "optimizer": optimizer.state_dict(),
        "numpy_rng_state": np.random.RandomState(0).get_state(),
        "torch_rng_state": torch.get_rng_state(),
        "best_cider": np.float64(1.38),
        "epoch": 12,
    }
    torch.save(content, path)
    return path


@pytest.mark.parametrize("kind", ["mesh", "nomesh"])
def test_a_converted_model_gives_camels_logits_and_beams(sea, real_data, tmp_path, kind):
    expected = load_file(real_data / f"camel_parity/{kind}_expected.safetensors")
    file = pack(tmp_path / "camel.pth", load_file(real_data / f"camel_parity/{kind}_weights.safetensors"))
    assert sea("convert", "camel", file, tmp_path / "out", "--tower", "none")[0] == 0
    model = AutoModel.from_pretrained(tmp_path / "out")
    logits = model(image_features=expected["features"], decoder_input_ids=expected["input_ids"]).logits
    assert (logits - expected["logits"])[expected["input_ids"] != 0].abs().max() < 1e-4
    beams = model.generate(image_features=expected["features"], num_return_sequences=5)[:, 1:]
    wanted = expected["beam_ids"].flatten(0, 1)
    assert torch.equal(beams, wanted[:, : real_tokens(wanted, 39).sum(1).max()])


@pytest.mark.parametrize(("flags", "seed", "slots"), [([], 0, 4), (["--network", "student"], 1, 0)])
def test_the_chosen_network_is_converted_at_the_sizes_of_its_weights(sea, tmp_path, flags, seed, slots):
    networks = [camel_weights(seed=each, slots=slots) for each in (0, 1)]
    file = pack(tmp_path / "camel.pth", *networks)
    status, _, error = sea("convert", "camel", file, tmp_path / "out", "--tower", "none", *flags)
    assert status == 0 and "is not CLIP's" in error
    model = AutoModel.from_pretrained(tmp_path / "out")
    assert torch.equal(model.decoder.positions, networks[seed]["decoder.pos_emb.weight"][1:])
    sizes = {"feature_size": 24, "d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "ffn_dim": 8}
    sizes |= {"num_attention_heads": 1, "memory_slots": slots, "decoder_type": "meshed", "sea_placement": []}
    assert {name: getattr(model.config, name) for name in sizes} == sizes


def test_a_file_from_numpy_1_is_read(sea, tmp_path):
    with (
        zipfile.ZipFile(pack(tmp_path / "new.pth", camel_weights())) as new,
        zipfile.ZipFile(tmp_path / "old.pth", "w") as old,
    ):
        assert b"numpy._core." in new.read("new/data.pkl")
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    assert sea("convert", "camel", tmp_path / "old.pth", tmp_path / "out", "--tower", "none")[0] == 0


@pytest.mark.slow
def test_with_a_tower_and_clips_vocabulary_it_captions_and_publishes(hub, sea, tiny_tower, photos, tmp_path):
    file = pack(tmp_path / "camel.pth", camel_weights(vocabulary=49408, features=32))
    assert sea("convert", "camel", file, tmp_path / "out", "--tower", tiny_tower)[0] == 0
    processor = AutoProcessor.from_pretrained(tmp_path / "out")
    assert processor.resize_mode == "crop" and processor.tokenize(["a dog"]) == [[320, 1929]]
    assert sea("publish", tmp_path / "out", "org/camel")[0] == 0
    local, published = (
        pipeline("image-to-text", model=each)(photos[0]) for each in (tmp_path / "out", "org/camel")
    )
    assert local == published and local[0]["generated_text"]
    card = hub.repositories["org/camel"].files()["README.md"].decode()
    assert (
        "teacher network of the CaMEL checkpoint camel.pth" in card and "self-enhanced-attention" not in card
    )


def test_a_model_that_takes_features_is_published_with_a_snippet_that_runs(hub, sea, tmp_path, capsys):
    sea(
        "convert", "camel", pack(tmp_path / "camel.pth", camel_weights()), tmp_path / "out", "--tower", "none"
    )
    assert sea("publish", tmp_path / "out", "org/camel")[0] == 0
    exec(
        re.search("```python\n(.*?)```", hub.repositories["org/camel"].files()["README.md"].decode(), re.S)[1]
    )
    assert capsys.readouterr().out.startswith("[38, ")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.save(
            {"state_dict_t": camel_weights(), "x": MakesAFolder(path.parent / "ran")}, path
        ),
        lambda path: path.write_text("<html>Quota exceeded</html>"),
        lambda path: path.write_bytes(pack(path, camel_weights()).read_bytes()[:5000]),
        lambda path: torch.save([torch.ones(1)], path),
        lambda path: pack(path, torch.nn.Linear(2, 2).state_dict()),
        lambda path: pack(path, camel_weights() | {"decoder.extra.weight": torch.ones(1)}),
        lambda path: pack(path, camel_weights() | {"decoder.fc.weight": torch.ones(3, 16)}),
    ],
)
def test_another_file_is_refused_and_nothing_in_it_runs(sea, tmp_path, write):
    write(tmp_path / "file.pth")
    status, _, error = sea("convert", "camel", tmp_path / "file.pth", tmp_path / "out", "--tower", "none")
    assert status == 1 and "is not a CaMEL checkpoint" in error and len(error.splitlines()) == 1
    assert os.listdir(tmp_path) == ["file.pth"]


def test_a_wrong_tower_a_missing_file_and_a_used_folder_are_named(sea, tiny_tower, tmp_path):
    file, out = pack(tmp_path / "camel.pth", camel_weights()), tmp_path / "out"
    assert re.search(
        "width 24, but .* gives 32", sea("convert", "camel", file, out, "--tower", tiny_tower)[2]
    )
    assert "no such file" in sea("convert", "camel", tmp_path / "none.pth", out, "--tower", "none")[2]
    assert "not an empty folder" in sea("convert", "camel", file, tmp_path, "--tower", "none")[2]
    assert os.listdir(tmp_path) == ["camel.pth"]
