"""Flickr8k and Flickr30k as distributed: lines of `name.jpg#0<TAB>caption`, and a list for each split."""

import re
from pathlib import Path

from modeling_sea.data.image_names import is_image_name, stem
from modeling_sea.data.readers.entries import Entry, Listing
from modeling_sea.files.text import numbered_lines, read_text
from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions

_TOKEN_LINE = re.compile(r"([^\t,;|]+?)#\d+(?:\s+([^\t]*))?")
_SPLIT_LIST = re.compile(r"(?:flickr_?\d+k\.)?(train|dev|val|test)(?:images)?\.txt", re.IGNORECASE)


def is_token_file(name: str) -> bool:
    name = name.lower()
    return name.endswith((".token", ".token.txt")) and "lemma" not in name


def has_token_lines(text: str) -> bool:
    lines = (_TOKEN_LINE.fullmatch(line) for _, line in numbered_lines(text[:2000])[:5])
    return any(found and is_image_name(found[1]) for found in lines)


def read_tokens(path: Path, text: str, options: DataOptions) -> Listing:
    entries = []
    for number, line in numbered_lines(text):
        where = f"{path}, line {number}"
        if not (found := _TOKEN_LINE.fullmatch(line)):
            raise SEAError(f"{where} is not of the form `name.jpg#0`, a tab, and the caption.")
        entries.append(Entry(where, found[1], [found[2] or ""]))
    # Flickr8k's two archives unpack side by side.
    beside = path.absolute().parent.name.lower() == "flickr8k_text"
    return _apply_lists(Listing(entries, path.parent / ".." if beside else path.parent), path, options)


def _apply_lists(listing: Listing, path: Path, options: DataOptions) -> Listing:
    listed = [
        Entry(f"{file}, line {number}", name, [], split=found[1])
        for file in sorted(path.parent.iterdir())
        if (found := _SPLIT_LIST.fullmatch(file.name)) and file != path
        for number, name in numbered_lines(read_text(file, options.encoding))
    ]
    if not listed:
        return listing
    # By stem, as Flickr30k's lists have no suffix.
    names = {stem(entry.name): entry.name for entry in listing.entries}
    wanted = {stem(entry.name) for entry in listed}
    for entry in listed:
        entry.name = names.get(stem(entry.name), entry.name)
    unlisted = [name for key, name in names.items() if key not in wanted]
    notes = [
        f"{path}: {name} is no image's name, and is left out." for name in unlisted if not is_image_name(name)
    ]
    if images := [name for name in unlisted if is_image_name(name)]:
        notes.append(f"{path}: images in no split's list are left out: {len(images):,}, such as {images[0]}.")
    captioned = [entry for entry in listing.entries if stem(entry.name) in wanted]
    return Listing(captioned + listed, listing.folder, notes)
