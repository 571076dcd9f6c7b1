"""Tables as people lay them out in a spreadsheet: a title, a header somewhere near the top, gaps."""

import ast
import json
import re
from collections.abc import Sequence

from modeling_sea.data.image_names import is_image_name
from modeling_sea.data.readers.columns import ColumnError, Columns, find_columns, plain
from modeling_sea.data.readers.entries import Entry, row_entry
from modeling_sea.model.errors import SEAError
from sea_settings.data import DataOptions

# Rows that are not empty, each with its place in the file.
Grid = Sequence[tuple[str, list[str]]]

HEADER_SEARCH_ROWS = 30

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING})[,\s]*)*\]")


def find_header(grid: Grid, options: DataOptions) -> tuple[int, Columns]:
    """The header's position, or -1 for a table of names and captions that has none, and its columns."""
    top = grid[:HEADER_SEARCH_ROWS]
    first_image = next((n for n, (_, cells) in enumerate(top) if _names_an_image(cells)), len(top))
    failures = []
    for position, (where, cells) in enumerate(top[: first_image or 1]):
        try:
            return position, find_columns(cells, options, where)
        except ColumnError as error:
            failures.append((sum(map(bool, cells)), error))
    where, cells = top[0]
    filled = [position for position, cell in enumerate(cells) if cell]
    if first_image == 0:
        if len(filled) != 2 or not is_image_name(unnumbered(cells[filled[0]])):
            raise ColumnError(f"{where} is not a header. Add one above it, such as: image, caption.")
        return -1, Columns(filled[:1], filled[1:], split=[], group=[], folder=[], coco_id=[])
    raise max(failures, key=lambda failure: failure[0])[1]  # the fullest row is the likeliest header


def _names_an_image(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(is_image_name(unnumbered(cell)) for cell in cells)


def unnumbered(name: str) -> str:
    """`a.jpg#0` is how Flickr's files name an image's first caption."""
    image, _, number = name.rpartition("#")
    return image if number.isdigit() and is_image_name(image) else name


def grid_entries(grid: Grid, options: DataOptions, separated: bool) -> list[Entry]:
    """`separated` says that cells were split at a character, which a caption may have held."""
    position, columns = find_header(grid, options)
    header = grid[max(position, 0)][1]
    width = max(index for index, name in enumerate(header) if name) + 1
    repeated = [plain(name) for name in header[:width]] if position >= 0 else None
    telling = (columns.image or columns.captions)[0]
    entries = []
    for where, cells in grid[position + 1 :]:
        if any(cells[width:]) and (separated or position < 0 or width - 1 in columns.captions):
            advice = "Put quotes around a caption that holds the separator, or name" if separated else "Name"
            raise SEAError(f"{where} has more cells than the table has columns. {advice} every column.")
        cells = cells + [""] * (width - len(cells))
        if repeated and plain(cells[telling]) == repeated[telling]:
            continue  # the header again, where files were joined
        if entry := row_entry(cells, columns, where):
            entry.name = unnumbered(entry.name)
            entries.append(entry)
    _expand_lists(entries)
    return entries


def _expand_lists(entries: list[Entry]) -> None:
    """pandas and `datasets` write a list of captions into one cell, as `['a', 'b']`."""
    cells = [caption for entry in entries for caption in entry.captions if caption]
    if all(_as_list(cell) is not None for cell in cells):
        for entry in entries:
            entry.captions = [text.strip() for cell in entry.captions for text in _as_list(cell) or [""]]


def _as_list(cell: str) -> list[str] | None:
    if not _LIST.fullmatch(cell):
        return None
    try:
        return json.loads(cell)
    except ValueError:
        pass
    try:
        # One at a time: NumPy prints no commas, and Python would join the strings.
        return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
    except (SyntaxError, ValueError):
        return None
