"""What the base model may learn from, and may name."""

import re
from pathlib import Path

import pytest

from modeling_sea.inference.loading import load_captioner
from sea_runtime.name_list import Name, read_names

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = read_names(EXAMPLES / "base_data/names.txt")


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.parametrize(
    "words", ["ape", "bitch", "fat", "Asian", "black man", "Muslim", "nuns", "disabled", "gay", "thief"]
)
def test_a_sentence_that_judges_a_person_is_left_out(words):
    from base_data.wording import is_usable

    assert is_usable("A man on a black bench.") and not is_usable(f"A {words} on a black bench.")


def test_no_name_is_a_word_that_is_left_out():
    from base_data.wording import is_left_out

    of_species_or_buildings = re.compile(
        r"(African|Asian) (?!m[ae]n|wom[ae]n|person)\w|(Buddhist|Hindu) temple"
    )
    flagged = [name for name in NAMES if is_left_out(f"{name.text}, {name.plural}")]
    assert len(flagged) < 10 and all(of_species_or_buildings.match(name.text) for name in flagged)
    assert not [name for name in flagged if name.kind == "person"]


@pytest.mark.downloads
def test_base_has_just_those_names():
    model, processor = load_captioner("base")
    assert [processor.decode(one) for one, _ in model.name_bank.spelled()] == [name.text for name in NAMES]


@pytest.mark.parametrize(
    ("caption", "picture", "kept"),
    [
        ("A painting shows a horse, possibly a mare, in a field.", {}, "A painting of a horse."),
        ("A okapi is shown in the image.", {}, "An okapi."),
        ('A school bus with the number 202 is parked by a sign saying "stop".', {}, "A school bus."),
        ("A painting depicts President Lincoln.", {}, None),
        ("A strainer is a device that drains food.", {}, None),
        ("A man stands by a wall and", {}, None),
        ("A map of Cuba.", {"label": "map"}, "A map."),
    ],
)
def test_the_teachers_inventions_are_cut_or_dropped(caption, picture, kept):
    from base_data.pictures import trusted

    assert trusted(caption, {"image": "photos/1.webp"} | picture, set()) == kept


def test_a_specific_name_takes_its_kinds_place_with_the_right_article():
    from base_data.sentences import specific_groups

    group = ["A dog sits on a mat.", "A small dog on a mat.", "A dog lying down.", "A dog toy on a mat."]
    names = [Name("dog", "dogs"), Name("Airedale", "Airedales", "dog")]
    expected = ["An Airedale sits on a mat.", "A small Airedale on a mat.", "An Airedale lying down."]
    assert next(specific_groups([group], names)) == expected


def test_every_labelled_caption_is_one_plain_sentence():
    from base_data.labelled import labelled

    for name, fewest in {"pictures": 2900, "coco": 3300, "scenes": 4500}.items():
        groups = dict(labelled(name))
        assert len(groups) >= fewest
        assert all(re.fullmatch(r"[A-Z][^.|]+\.", each) for group in groups.values() for each in group)


def test_pictures_that_are_unseen_or_left_out_make_no_pairs():
    from base_data.labelled import labelled_pairs

    pictures = [{"image": f"caltech101/000{number}.webp"} for number in range(3)]
    pairs = labelled_pairs(Path("pictures"), pictures, unseen=pictures[1:2])
    assert [row["image_id"] for row in pairs] == ["caltech101-0000.webp", "caltech101-0002.webp"]


@pytest.mark.parametrize(
    ("caption", "count"),
    [("A dog.", 0), ("A person sits with the dogs.", 0), ("A black dog lying on a bed.", 3)],
)
def test_words_that_no_reference_supports_are_counted(caption, count):
    from base_data.truth_reward import unsupported_words

    assert unsupported_words(caption, ["A man sitting with a dog.", "A dog on a sofa."]) == count


def test_a_guess_costs_more_outside_coco_and_a_malformed_caption_earns_nothing():
    from base_data.truth_reward import TruthReward

    from modeling_sea.training.rewards import CiderReward

    drum, cat, bus = ["A red drum on a stage.", "A red drum."], ["A cat on a bed."], ["A bus in a street."]
    captions = [["A red drum.", "a red drum on a table.", "A red drum", "A orange drum."]] * 2
    batch = captions, [drum, drum[::-1]], [[True] * 4] * 2  # only the first is known as wider
    wider, of_coco = TruthReward([cat, bus], [drum])(*batch)
    plain = CiderReward([cat, bus, drum], "clean")(*batch)[0]
    assert of_coco.tolist() == pytest.approx([plain[0], 0.95 * plain[1], 0, 0])
    assert wider.tolist() == pytest.approx([(plain[0] + 1) / 3, 0.85 * (plain[1] + 1) / 3, 0, 0])


def test_a_blend_lies_between_two_models(named_run, tmp_path):
    from base_data.blending import blend

    model, processor = load_captioner(named_run)
    before = model.decoder.embedding.weight.detach().clone()
    model.decoder.embedding.weight.data += 1
    model.save_pretrained(tmp_path / "run", processor=processor)
    blended, _ = load_captioner(blend(tmp_path / "run", named_run, 0.25, tmp_path / "blend"))
    assert blended.decoder.embedding.weight.allclose(before + 0.75, atol=1e-5)
