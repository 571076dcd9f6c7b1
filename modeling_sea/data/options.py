"""How to read a set of annotations."""

import os
from dataclasses import dataclass
from typing import ClassVar

from modeling_sea.model.errors import SEAError


@dataclass(frozen=True)
class DataOptions:
    """Each field is the flag of the same name, and can be stored as JSON."""

    needs_images: ClassVar[bool] = True

    images: str | None = None
    encoding: str = "utf-8-sig"
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    split_seed: int = 0
    validation_share: float = 0.1
    test_share: float = 0.1
    allow_urls: bool = False
    sheet: str | None = None
    dataset_config: str | None = None

    @property
    def ignores_splits(self) -> bool:
        """`--split_column none` asks for a seeded split in place of the data's own."""
        return self.split_column == "none"

    def __post_init__(self) -> None:
        if self.images is not None:
            object.__setattr__(self, "images", os.fspath(self.images))
        shares = (self.validation_share, self.test_share)
        if not (min(shares) >= 0 and sum(shares) < 1):
            raise SEAError(
                "--validation_share and --test_share are fractions that add up to less than 1, "
                f"such as 0.1, not {shares[0]:g} and {shares[1]:g}."
            )
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise SEAError(
                f"--encoding {self.encoding} is not known. Usual ones are utf-8, cp1252 and utf-16."
            ) from None


class SentenceOptions(DataOptions):
    """For sentences without photos. The image column only groups rows, so a table may lack it."""

    needs_images = False
