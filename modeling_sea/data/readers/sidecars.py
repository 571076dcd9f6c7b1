"""Captions in a `.txt` file beside each image, one on each line."""

from pathlib import Path

from modeling_sea.data.image_names import is_image_name
from modeling_sea.data.readers.entries import Entry, Listing
from modeling_sea.files.text import numbered_lines, read_text
from sea_settings.data import DataOptions

_NOT_CAPTIONS = ("readme", "license", "licence")


def pair_sidecars(files: list[str]) -> dict[str, str | None]:
    """Each image's text file, which is `a.jpg.txt` or `a.txt`."""
    exact = {name for name in files if name.lower().endswith(".txt")}
    folded = {name.casefold(): name for name in sorted(exact)}

    def sidecar(image: str) -> str | None:
        names = (f"{image}.txt", f"{image.rpartition('.')[0]}.txt")
        found = (name if name in exact else folded.get(name.casefold()) for name in names)
        return next(filter(None, found), None)

    return {name: sidecar(name) for name in files if is_image_name(name)}


def read_sidecars(folder: Path, files: list[str], options: DataOptions) -> Listing:
    pairs = pair_sidecars(files)
    entries = []
    for image, sidecar in pairs.items():
        lines = numbered_lines(read_text(folder / sidecar, options.encoding)) if sidecar else []
        entries.append(Entry(str(folder / (sidecar or "")), image, [line for _, line in lines]))
    used = set(pairs.values())
    notes = [
        f"{folder / name} is left out, as its image is missing."
        for name in files
        if name.lower().endswith(".txt")
        and name not in used
        and not Path(name).name.lower().startswith(_NOT_CAPTIONS)
    ]
    return Listing(entries, folder, notes)
