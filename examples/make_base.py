"""Rebuilds the base model, in both of its styles. Repeat the command to resume it.

python examples/make_base.py COCO_SUBSET.json SENTENCES.jsonl FLICKR8K WORK

WORK gets a run for each stage, and then `base` and `base-flickr8k`, the models as they ship.
docs/models.md describes the data.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from modeling_sea import calibrate, evaluate, train_scst, train_xe
from modeling_sea.data.annotations import read_annotations
from modeling_sea.hub.card import describe_folder
from modeling_sea.hub.publishing import round_weights
from sea_cli.main import run_command

FEWEST_SENTENCES = 3  # in a group. With fewer, a sentence is much of its own input
FLICKR_PHOTOS = 3000  # the other half of Flickr8k gives only its sentences, which take a quarter of the time

SNIPPET = """import modeling_sea
from transformers import pipeline

captioner = pipeline("image-to-text", model=modeling_sea.{constant})
print(captioner("photo.jpg", sentence_case=True))"""
NOTES = """\
- It writes one short English sentence about the main subject, worded like the data of its last stage. It does
  not read text or name people and places. It often miscounts, and swaps rare things for common ones.
- It has seen only everyday photos. Fine-tune it for drawings, screenshots, documents or products.

## Data

- **COCO** (Lin et al., 2014): 4,248 photos with 7,269 captions, and 168,041 captions of other photos. The
  captions are the COCO Consortium's, under CC BY 4.0. The split is this project's own, so the scores do not
  compare with those on Karpathy's split.
- **Flickr8k** (Hodosh, Young and Hockenmaier, JAIR 2013): the captions of its 6,000 training photos, and half
  of those photos, or all of them for `base-flickr8k`. It states no licence.

The captions are the work of those data sets' annotators, and the photos belong to their Flickr owners. The
copies used for training and for the scores were squashed to 224×224. The tower is Google's SigLIP."""


def write_lines(path: Path, records: list[dict]) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def write_pairs(path: Path, rows: list[dict]) -> None:
    columns = {"image": "image", "cocoid": "image_id", "captions": "captions", "split": "split"}
    write_lines(path, [{name: row[column] for name, column in columns.items()} for row in rows])


def write_data(coco: Path, sentences: Path, flickr: Path, work: Path) -> None:
    """Every held-out COCO photo is listed, so that --text leaves its sentences out."""
    groups = [json.loads(line) for line in sentences.read_bytes().splitlines()]
    large = [group for group in groups if len(group["captions"]) >= FEWEST_SENTENCES]
    write_lines(work / "coco_sentences.jsonl", large)

    flickr8k = read_annotations(flickr)
    rows = {row["image_id"]: row for row in flickr8k.split("train")}
    listed = [rows[name] for name in (flickr / "Flickr_8k.trainImages.txt").read_text().split()]
    unseen = [{"id": row["image_id"], "captions": row["captions"]} for row in listed[FLICKR_PHOTOS:]]
    write_lines(work / "flickr8k_sentences.jsonl", unseen)
    write_pairs(
        work / "coco_subset_and_flickr8k.jsonl", [*read_annotations(coco).dataset, *listed[:FLICKR_PHOTOS]]
    )


def make_base(coco: Path, sentences: Path, flickr: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    write_data(coco, sentences, flickr, work)
    shared = {"recipe": "base", "store_tower": False, "save_steps": 100}
    xe, scst = partial(train_xe, max_position_embeddings=32, **shared), partial(train_scst, **shared)
    text = [work / "coco_sentences.jsonl", work / "flickr8k_sentences.jsonl"]
    pairs = work / "coco_subset_and_flickr8k.jsonl"

    run = xe(coco, work / "sentences", text=text[0], text_share=1, num_train_epochs=4)
    settings = {"num_train_epochs": 2, "learning_rate": 1e-3, "dropout": 0.1, "feature_dropout": 0.5}
    run = xe(pairs, work / "both", model=run.folder, text=text, text_share=0.6, **settings)
    run = scst(pairs, work / "scst", model=run.folder, text=text, text_share=0.7, eval_steps=250)
    ship(run.folder, work / "base", pairs, coco, flickr)

    run = xe(flickr, work / "flickr8k", model=work / "base", num_train_epochs=3, learning_rate=7e-4)
    run = scst(flickr, work / "flickr8k-scst", model=run.folder, num_train_epochs=3, learning_rate=7e-5)
    ship(run.folder, work / "base-flickr8k", flickr, coco, flickr)


def ship(last: Path, out: Path, trained_on: Path, *tests: Path) -> None:
    """Rounds a style's last run, scores it as stored, and writes its card."""
    round_weights(last, out, demote_repetition=True)
    calibrate(out, trained_on)
    for data in tests:
        print(evaluate(out, data, keep_scores=True))
    snippet = SNIPPET.format(constant=out.name.upper().replace("-", "_"))
    describe_folder(out, out.name, run=last, license="apache-2.0", notes=NOTES, snippet=snippet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("coco", "sentences", "flickr", "work"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    raise SystemExit(run_command("make_base.py", lambda: make_base(**vars(args))))
