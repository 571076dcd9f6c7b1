"""What every reader produces: entries as the file gives them, before images are found or merged."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(slots=True)
class Entry:
    where: str  # the file and line, for messages
    name: str  # the image, as written
    captions: list[str]
    split: str | None = None
    group: str | None = None
    image_id: str | None = None
    path: str | None = None  # set by readers that already know the file


@dataclass
class Listing:
    entries: list[Entry]
    folder: Path  # where the images are, unless --images says otherwise
    notes: list[str] = field(default_factory=list)  # worth reporting, but no reason to stop
