"""What self-critical training pays for names."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from modeling_sea import SEACaptionConfig
from modeling_sea.model.name_bank import NameBank
from modeling_sea.training.rewards import CiderReward
from modeling_sea.training.scst.naming import Naming
from sea_runtime.name_list import read_names

NAMES = read_names(["dog | dogs", "Airedale | Airedales | dog", "drum | drums", "guitar | guitars"])
REFERENCES = [["A dog on a sofa.", "Two dogs on a sofa."], ["A cat in a tree."]]


def rewards(subject, captions, weight=0.0, broadens=True):
    bank = NameBank(SEACaptionConfig(feature_size=4, embedding_cells=1, name_slots=4))
    bank.extend(NAMES, torch.eye(4), [0, 0, 2, 3])
    bank.set_spellings([[[*name.text.encode()], [*name.plural.encode()]] for name in NAMES])
    processor = SimpleNamespace(decode=lambda forms: [bytes(form).decode() for form in forms])
    cider, photo = (
        CiderReward(REFERENCES, "clean"),
        torch.eye(4)[[[each.text for each in NAMES].index(subject)]],
    )

    def reward(texts):
        return cider(texts, REFERENCES[:1], [[True] * len(captions)])

    return Naming(bank, processor, weight, broadens).rewards(reward, [captions], photo)[0]


@pytest.mark.parametrize(
    "captions",
    [["An Airedale on a sofa.", "A dog on a sofa."], ["Two Airedales on a sofa.", "Two dogs on a sofa."]],
)
def test_a_specific_name_earns_what_its_kind_would(captions):
    specific, broad = rewards("Airedale", captions)
    assert specific == broad > rewards("Airedale", captions, broadens=False)[0]


def test_only_a_name_that_the_tower_is_sure_of_earns_more_and_only_in_a_clean_caption():
    captions = [
        "A drum on a sofa.",
        "A guitar on a sofa.",
        "A drumstick on a sofa.",
        "A drum on a sofa with a",
    ]
    np.testing.assert_allclose(
        rewards("drum", captions, 2) - rewards("drum", captions), [2, 0, 0, 0], atol=1e-4
    )
