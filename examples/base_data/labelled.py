"""Reads the model-labelled captions in captions/, where a line is `subject | caption | caption | ...`.

A large vision-language model wrote them, to say only what is plain at a glance. pictures.txt is of
OPEN_WORLD's pictures, with any label as a hint. coco.txt is of the subset's training photos that have one
caption, by id. scenes.txt is of an imagined photo for each name.
"""

from collections.abc import Iterator
from pathlib import Path

from base_data.sentences import Group
from base_data.wording import is_usable


def labelled(name: str) -> Iterator[tuple[str, Group]]:
    for line in (Path(__file__).with_name("captions") / f"{name}.txt").read_text("utf-8").splitlines():
        subject, *captions = line.split(" | ")
        if kept := [*filter(is_usable, captions)]:
            yield subject, kept


def with_labelled_captions(coco_pairs: list[dict]) -> list[dict]:
    more = dict(labelled("coco"))
    return [row | {"captions": row["captions"] + more.get(str(row["image_id"]), [])} for row in coco_pairs]


def labelled_pairs(folder: Path, pictures: list[dict], unseen: list[dict]) -> list[dict]:
    wanted = {each["image"] for each in pictures} - {each["image"] for each in unseen}
    return [
        {"image": str(folder / name), "image_id": name.replace("/", "-"), "captions": group, "split": "train"}
        for name, group in labelled("pictures")
        if name in wanted
    ]
