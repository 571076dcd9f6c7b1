"""Rebuilds the base model, in both of its styles. Repeat the command to resume it.

python examples/make_base.py COCO_SUBSET.json SENTENCES.jsonl FLICKR8K WORK

WORK gets a run for each stage, and then `base` and `base-flickr8k`, the models as they ship.
docs/models.md describes the data.
"""

import argparse
import json
import tempfile
from pathlib import Path

from modeling_sea.data.annotations import read_annotations
from modeling_sea.hub.card import describe_folder
from modeling_sea.hub.publishing import round_weights
from sea_cli.main import main

FEWEST_SENTENCES = 3  # in a group. With fewer, a sentence is much of its own input
FLICKR_PHOTOS = 3000  # the other half of Flickr8k gives only its sentences, which take a quarter of the time
FLICKR_VALIDATION = 300
LAST_RUNS = {"base": "scst", "base-flickr8k": "flickr8k-scst"}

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
  of those photos. It states no licence.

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
    seen, validation = listed[:FLICKR_PHOTOS], list(flickr8k.split("validation"))[:FLICKR_VALIDATION]
    write_pairs(work / "coco_subset_and_flickr8k.jsonl", [*read_annotations(coco).dataset, *seen])
    write_pairs(work / "flickr8k_part.jsonl", [*seen, *validation])


def stages(coco: Path, work: Path) -> dict[str, list[str]]:
    """Each run's folder and command."""
    coco_text = ["--text", work / "coco_sentences.jsonl"]
    everything = ["--data", work / "coco_subset_and_flickr8k.jsonl"]
    everything += [*coco_text, "--text", work / "flickr8k_sentences.jsonl"]
    flickr = ["--data", work / "flickr8k_part.jsonl", "--text", work / "flickr8k_sentences.jsonl"]
    commands = {
        "sentences": (
            ["xe", "--data", coco, *coco_text],
            "--text_share 1 --num_train_epochs 4 --max_position_embeddings 32",
        ),
        "both": (
            ["xe", "--model", work / "sentences", *everything],
            "--text_share 0.6 --num_train_epochs 2 --learning_rate 1e-3 --max_position_embeddings 32 "
            "--dropout 0.1 --feature_dropout 0.5",
        ),
        "scst": (["scst", "--model", work / "both", *everything], "--text_share 0.7 --eval_steps 250"),
        "flickr8k": (
            ["xe", "--model", work / "both", *flickr],
            "--num_train_epochs 2 --learning_rate 7e-4 --max_position_embeddings 32",
        ),
        "flickr8k-scst": (
            ["scst", "--model", work / "flickr8k", *flickr],
            "--num_train_epochs 3 --learning_rate 7e-5",
        ),
    }
    shared = "--recipe base --store_tower false --save_steps 100"
    return {
        name: ["train", *map(str, words), *f"{shared} {flags}".split(), "--output_dir", str(work / name)]
        for name, (words, flags) in commands.items()
    }


def run(command: list[str]) -> None:
    if status := main(command):
        raise SystemExit(status)


def ship(name: str, coco: Path, flickr: Path, work: Path) -> None:
    """Rounds a style's last run, scores it as stored, and writes its card."""
    last, out = work / LAST_RUNS[name], work / name
    round_weights(last, out, demote_repetition=True)
    for data in (coco, flickr):
        with tempfile.TemporaryDirectory() as scratch:
            run(["evaluate", "--model", str(out), "--data", str(data), "--output_dir", scratch])
    snippet = SNIPPET.format(constant=name.upper().replace("-", "_"))
    describe_folder(out, name, run=last, license="apache-2.0", notes=NOTES, snippet=snippet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("coco", "sentences", "flickr", "work"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    write_data(args.coco, args.sentences, args.flickr, args.work)
    for command in stages(args.coco, args.work).values():
        run(command)
    for name in LAST_RUNS:
        ship(name, args.coco, args.flickr, args.work)
