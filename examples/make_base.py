"""Rebuilds the base model. Repeat the command to resume it.

python examples/make_base.py COCO_SUBSET.json COCO_SENTENCES.jsonl OPEN_WORLD WORK

COCO_SUBSET.json is in Karpathy's layout. Each line of COCO_SENTENCES.jsonl is like
{"cocoid": 17282, "captions": ["...", "..."]}, and none is of a validation or test photo.
OPEN_WORLD holds sentences/nocaps.jsonl.gz, xm3600_translated.jsonl.gz and vizwiz.jsonl.gz, with an `id` and
`captions` on each line, and pictures/index.jsonl, with an `image` and any `label`.

It learns to name things first. Of the wider sentences, those that read like COCO's are kept, and some are
rewritten by rule to have a specific name or to say what kind of picture it is. SmolVLM-500M labels pictures,
with any label as a hint, and captions with invented names or facts are cut short or dropped. The names are in
base_data/names.txt, and sentences with a word of base_data/left_out.txt are not learned.

Then it learns to say only what is plain, from the model-labelled captions in base_data/captions/, and from a
reward that charges for guesses. Its weights from before and after that are averaged.

WORK gets the data as it is learned, a run for each stage, and then `base`, the model as it ships.
"""

import argparse
import json
import re
from functools import partial
from pathlib import Path

from base_data.blending import blend
from base_data.int8 import use_int8
from base_data.labelled import labelled, labelled_pairs, with_labelled_captions
from base_data.media import media_groups
from base_data.pictures import PICTURES, picture_pairs, shuffled_pictures
from base_data.quick_features import cache_quick_features
from base_data.sentences import WIDER, Group, coco_groups, read_lines, specific_groups, wider_groups
from base_data.truth_reward import TruthReward
from base_data.wider_confidence import fit_wider_confidence
from base_data.wording import Speller

from modeling_sea import evaluate, train_scst, train_xe
from modeling_sea.hub.card import describe_folder
from modeling_sea.hub.publishing import round_weights
from modeling_sea.inference.loading import load_models
from modeling_sea.model.text_embeddings import EmbeddingCache, TextHalf
from sea_cli.main import run_command
from sea_runtime.annotations.loading import read_annotations
from sea_runtime.files.atomic import staged
from sea_runtime.name_list import read_names

NAMES_FILE = Path(__file__).with_name("base_data") / "names.txt"
NAMES = read_names(NAMES_FILE)
PROPER_WORDS = {word for name in NAMES for word in re.findall(r"[A-Z][A-Za-z]*", name.text)}
COCO_GROUPS = 12_000  # of sentences, which the last stages rehearse
NAMED_SHARE = 0.45  # of the last weights. With less, captions are truer but barer, and name fewer subjects

SNIPPET = """import modeling_sea
from transformers import pipeline

captioner = pipeline("image-to-text", model=modeling_sea.BASE)
print(captioner("photo.jpg", keywords=5))"""
NOTES = NAMES_FILE.with_name("card_notes.md").read_text("utf-8").strip()


def write_embedded(path: Path, rows: list[dict]) -> Path:
    """Their sentences are embedded in int8, whose error is far below the noise that training adds."""
    if not path.exists():
        model, _ = load_models(["base"])  # any model on the same tower would do
        use_int8((text_half := TextHalf(model)).network)
        groups = [row["captions"] for row in rows if row.get("split", "train") == "train"]
        EmbeddingCache(path.with_name("cache"), model).fill(groups, progress=True, embed=text_half)
        with staged(path) as partial_file:
            partial_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_sentences(of_coco: list[dict], more: list[Group], work: Path) -> list[Path]:
    wider = [{"id": f"wider{row}", "captions": group} for row, group in enumerate(more)]
    files = {"coco_sentences.jsonl": of_coco, "wider_sentences.jsonl": wider}
    return [write_embedded(work / name, rows) for name, rows in files.items()]


class Sources:
    def __init__(self, coco: Path, sentences: Path, open_world: Path, leave_out: Path | None) -> None:
        of_coco = read_lines(sentences)
        wider = [row for name in WIDER for row in read_lines(open_world / "sentences" / f"{name}.jsonl.gz")]
        spell = Speller(caption for row in of_coco + wider for caption in row["captions"])
        self.of_coco, self.wider = [*coco_groups(of_coco, spell)], [*wider_groups(wider, spell, PROPER_WORDS)]
        groups = [row["captions"] for row in self.of_coco] + self.wider
        self.specific, self.media = [*specific_groups(groups, NAMES)], [*media_groups(groups, NAMES)]
        # Every held-out photo is listed, so that `text` leaves its sentences out.
        self.coco_pairs = [
            {name: row[name] for name in ("image", "image_id", "split")}
            | {"captions": [*map(spell, row["captions"])] if row["split"] == "train" else row["captions"]}
            for row in read_annotations(coco).dataset
        ]
        self.folder = open_world / "pictures"
        self.pictures = shuffled_pictures(self.folder, leave_out)
        self.unseen_pictures = self.pictures[PICTURES::5]  # to fit confidence to


def shared_settings(text: list[Path], work: Path) -> dict:
    settings = {"recipe": "base", "text": text, "store_tower": False, "save_steps": 200}
    return settings | {"feature_cache_dir": work / "cache", "mixed_precision": "no", "keep_copies": True}


def learn_to_name(sources: Sources, work: Path) -> Path:
    text = write_sentences(sources.of_coco, sources.wider + sources.specific + sources.media, work)
    xe, scst = (partial(train, **shared_settings(text, work)) for train in (train_xe, train_scst))

    pairs = write_embedded(work / "coco.jsonl", sources.coco_pairs)
    new = {"names": NAMES_FILE, "caption_style": "verbatim", "max_position_embeddings": 24}  # less padding
    run = xe(pairs, work / "sentences", text_share=1, num_train_epochs=3, **new)

    wider = picture_pairs(sources.folder, sources.pictures, PROPER_WORDS, work / "teacher.jsonl")
    pairs = write_embedded(work / "pairs.jsonl", [*sources.coco_pairs, *wider])
    settings = {"learning_rate": 1e-3, "dropout": 0.1, "feature_dropout": 0.5, "max_position_embeddings": 32}
    run = xe(pairs, work / "both", model=run.folder, text_share=0.65, num_train_epochs=3, **settings)
    run = scst(pairs, work / "scst", model=run.folder, text_share=0.7, name_weight=0.5)
    settings = {"text_share": 0.8, "num_train_epochs": 1.3, "learning_rate": 8e-5, "seed": 1}  # other groups
    run = scst(pairs, work / "more-scst", model=run.folder, name_weight=0.5, eval_steps=340, **settings)
    return run.folder


def learn_to_be_true(sources: Sources, model: Path, work: Path) -> Path:
    of_coco, coco_pairs = sources.of_coco[:COCO_GROUPS], with_labelled_captions(sources.coco_pairs)
    wider = [group for _, group in labelled("scenes")] + sources.media
    wider_pairs = labelled_pairs(sources.folder, sources.pictures, sources.unseen_pictures)
    settings = shared_settings(write_sentences(of_coco, wider, work), work)
    # COCO's validation photos cannot tell what is true elsewhere, so the last step is kept.
    settings |= {"min_images_to_choose": 1000, "keep": "teacher", "eval_steps": 100_000}
    pairs = write_embedded(work / "labelled.jsonl", rows := coco_pairs + wider_pairs)
    cache_quick_features([row["image"] for row in rows if row["split"] != "test"], model, work / "cache")

    xe = {"learning_rate": 1e-3, "dropout": 0.1, "feature_dropout": 0.5, "num_train_epochs": 3}
    run = train_xe(pairs, work / "xe", model=model, text_share=0.55, **xe, **settings)
    reward = TruthReward(
        [row["captions"] for row in of_coco + coco_pairs if row.get("split", "train") == "train"],
        wider + [row["captions"] for row in wider_pairs],
    )
    settings |= {"learning_rate": 1e-4, "max_steps": 800, "name_weight": 1, "max_position_embeddings": 32}
    return train_scst(
        pairs, work / "scst", model=run.folder, text_share=0.75, reward=reward, **settings
    ).folder


def make_base(coco: Path, sentences: Path, open_world: Path, work: Path, leave_out: Path | None) -> None:
    sources = Sources(coco, sentences, open_world, leave_out)
    if not (named := work / "named").exists():
        run = learn_to_name(sources, work / "naming")
        with staged(named) as folder:
            round_weights(run, folder)
            describe_folder(folder, named.name, run=run)
    run = learn_to_be_true(sources, named, work / "truth")
    if not (out := work / "base").exists():
        with staged(out) as folder:
            round_weights(blend(run, named, NAMED_SHARE, work / "blend"), folder, demote_repetition=True)

    unseen = (each for each in sources.unseen_pictures if each["image"].startswith(("nips17", "caltech101")))
    labels = {str(sources.folder / each["image"]): each["label"] for each in unseen}
    cache_quick_features([*labels], out, cache := work / "truth/cache")
    fit_wider_confidence(out, read_annotations(coco).pairs("validation"), labels, NAMES, cache)
    print(evaluate(out, coco, keep_scores=True))
    describe_folder(out, out.name, run=run, license="apache-2.0", notes=NOTES, snippet=SNIPPET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("coco", "sentences", "open_world", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--leave_out", type=Path, help="a CSV file whose `image` column names pictures")
    args = parser.parse_args()
    raise SystemExit(run_command("make_base.py", lambda: make_base(**vars(args))))
