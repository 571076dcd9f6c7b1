"""Prints the figures of docs/other-models.md: `base` beside SmolVLM. SEA_TEST_DATA must name the real data.

python -m benchmarks.peers [quality] [distilling] [speed] [--folder DIR] [--scale 2]

Captions are kept in the folder, so a run that is stopped or scaled up continues.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

from sea_cli.main import build_parser
from sea_cli.model_flags import decoding_of, open_model
from sea_runtime.images.trained_images import TRAINED_IMAGES_FILE, TrainedImages, image_digest
from sea_runtime.locations import SHIPPED

SMALL, LARGE = (f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("256M", "500M"))
TOWER = "google/siglip-base-patch16-224"
THRESHOLDS, RECOMMENDED = (0.2, 0.3, 0.4, 0.5, 0.6, 0.8), 0.3
# Model-labelled: a caption of a screenshot or a page should have one of these.
MEDIA = {
    "screenshots-web": ["screenshot", "website", "webpage", "page", "screen", "blog"],
    "documents": ["page", "document", "paper", "text", "article"],
}


def shuffled(items: list) -> list:
    return random.Random(0).sample(items, len(items))


def unseen(*folders: str) -> list[str]:
    """The pictures there that `base` did not learn from."""
    trained = TrainedImages.read(SHIPPED["base"] / TRAINED_IMAGES_FILE).digests
    root = Path(os.environ["SEA_TEST_DATA"], "open_world/pictures")
    found = (str(file) for folder in folders for file in sorted((root / folder).iterdir()))
    return shuffled([file for file in found if image_digest(file) not in trained])


def mixed(scale: int) -> dict[str, dict[str, list[str]]]:
    """For each kind, its pictures, with the words that name each."""
    from benchmarks.naming import pictures  # here, so that a timed process does not import torch

    photos, art = shuffled(pictures("test", "exact"))[: 60 * scale], pictures("test", "medium")
    return {
        "Subjects": {row["image"]: row["exact"] + row["kind"] for row in photos},
        "Art and charts": {row["image"]: row["medium"] for row in (art[::2] + art[1::2])[: 24 * scale]},
        "Screenshots and pages": {
            image: words for folder, words in MEDIA.items() for image in unseen(folder)[: 8 * scale]
        },
    }


def flags_for(model: str) -> list[str]:
    return ["--model", model, "--one_tile" if model in (SMALL, LARGE) else "--confidence"]


def sea(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "sea_cli", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def captioned(model: str, images: list[str], output: Path) -> dict[str, dict]:
    def read() -> dict[str, dict]:
        lines = output.read_text().split("\n")[:-1] if output.exists() else []
        return {row["image"]: row for row in map(json.loads, lines)}

    if not read().keys() >= set(images):
        sea("caption", *images, *flags_for(model), "--output", output)
    return read()


def print_interval(title: str, scores: object, baseline: object) -> None:
    from sea_runtime.metrics.bootstrap import paired_bootstrap

    found = paired_bootstrap(scores, baseline)["cider"]
    print(f"{title}: {found.difference:+.1f} CIDEr-D ({found.interval[0]:+.1f} to {found.interval[1]:+.1f}).")


def quality(folder: Path, scale: int) -> None:
    """A fallback's captions are put together from the two models' own, as the command would choose them."""
    from benchmarks.naming import has_any
    from benchmarks.trust import CHAIR, SUBSET
    from sea_runtime.annotations.loading import Pairs, read_annotations
    from sea_runtime.evaluation.image_scores import ImageScores
    from sea_runtime.metrics.scoring import score_captions

    chosen = shuffled([*zip(*read_annotations(SUBSET).pairs("test"), strict=True)])[: 50 * scale]
    coco, kinds = Pairs(*map(list, zip(*chosen, strict=True))), mixed(scale)
    mix = [image for kind in kinds.values() for image in kind]
    systems = {
        model: captioned(model, mix + coco.images, folder / f"{Path(model).name}.jsonl")
        for model in ("base", SMALL, LARGE)
    }
    ours, large = systems["base"], systems[LARGE]
    for threshold in THRESHOLDS:
        doubted = {
            image: large[image] for image in mix + coco.images if ours[image]["confidence"] < threshold
        }
        systems[f"Fallback at {threshold}"] = ours | doubted

    titles = [f"{title}, of {len(kind)}" for title, kind in kinds.items()]
    print("| Model", f"Sent, of {len(mix)}", *titles, "CIDEr-D", "CHAIRs |", sep=" | ")
    scores, chair = {}, ImageScores(**CHAIR)
    for name, rows in systems.items():
        texts = [rows[image]["caption"] for image in coco.images]
        scores[name] = chair.add_to(score_captions(texts, coco.captions), coco, texts)
        sent = [sum(rows[image] is large[image] for image in kind) for kind in kinds.values()]
        named = [
            sum(has_any(rows[image]["caption"], kind[image]) for image in kind) for kind in kinds.values()
        ]
        figures = (f"{scores[name].metrics[metric]:.0f}" for metric in ("cider", "chair_s"))
        print(f"| {name}", f"{sum(sent)} {sent}", *named, *figures, sep=" | ", end=" |\n")
    for peer in (SMALL, LARGE):
        print_interval(f"base less {peer}, on {len(coco.images)} COCO photos", scores["base"], scores[peer])


def distilling(folder: Path, scale: int) -> None:
    """How near `base` comes to its teacher, on photos that it did not learn from."""
    from sea_runtime.metrics.scoring import score_captions

    images = unseen("grocery", "clothing", "recipes", "nips17")[: 120 * scale]
    teacher = captioned(LARGE, images, folder / "teacher.jsonl")
    held_out, lessons, student = images[::4], folder / f"lessons-{scale}.jsonl", folder / f"student-{scale}"
    lessons.write_text(
        "".join(f"{json.dumps(teacher[image])}\n" for image in images if image not in held_out)
    )
    sea("train", "xe", "--model", "base", "--data", lessons, "--output_dir", student)
    references, scores = [[teacher[image]["caption"]] for image in held_out], []
    for model in ("base", str(student)):
        rows = captioned(model, held_out, folder / f"held-out-{Path(model).name}.jsonl")
        scores.append(score_captions([rows[image]["caption"] for image in held_out], references))
        print(f"{model}: {scores[-1].metrics['cider']:.0f} against the teacher, on {len(held_out)} pictures.")
    print_interval(f"Learning from {len(images) - len(held_out)} pictures", scores[1], scores[0])


def _timed(flags: list[str], images: list[str]) -> tuple[float, float]:
    """Photos a second once the models are loaded, and the most gigabytes that this process has held."""
    args = build_parser("caption").parse_args(["caption", *flags])
    captioner, decoding = open_model(args), decoding_of(args)
    captioner.try_out(decoding)
    if args.fallback:
        captioner.large.settings(decoding)  # loads it
    start = time.perf_counter()
    assert not any(each.error or each.held_back for each in captioner.stream(images, decoding))
    seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
    return len(images) / seconds, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9


def speed(folder: Path, scale: int) -> None:
    mix = shuffled([image for kind in mixed(scale).values() for image in kind])
    fallback = ["--min_confidence", str(RECOMMENDED), "--fallback", LARGE, "--one_tile"]
    runs = {"base": ([], mix, [TOWER])}
    runs |= {peer: (flags_for(peer), mix[: 8 * scale], [peer]) for peer in (SMALL, LARGE)}
    runs[f"Fallback at {RECOMMENDED}"] = fallback, mix, [TOWER, LARGE]
    print("| Model | Photos a second | Memory, GB | Download, GB |")
    for name, (flags, images, fetched) in runs.items():
        download = sum(os.path.getsize(hf_hub_download(each, "model.safetensors")) for each in fetched)
        with multiprocessing.get_context("spawn").Pool(1) as process:
            rate, memory = process.apply(_timed, (flags, images))
        print(f"| {name} | {rate:.2f} | {memory:.1f} | {download / 1e9:.1f} |", flush=True)


if __name__ == "__main__":
    works = {work.__name__: work for work in (quality, distilling, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*works])
    parser.add_argument("--folder", type=Path, default=Path("runs/peers"))
    parser.add_argument("--scale", type=int, default=1, help="this many times the pictures")
    args = parser.parse_args()
    for part in args.parts:
        works[part](args.folder, args.scale)
