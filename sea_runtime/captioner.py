"""What bulk captioning, the server and evaluation know of a model, in torch or exported."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image

from modeling_sea.files.prefetch import in_batches, map_ahead
from modeling_sea.model.caption_text import Caption
from modeling_sea.model.errors import SEAError
from modeling_sea.model.images import ImageSource
from modeling_sea.model.trained_images import TrainedImages


@dataclass(frozen=True)
class Decoding:
    """How captions are searched for. What is None is left to the model's own settings."""

    num_beams: int | None = None
    max_new_tokens: int | None = None
    prefix: str | None = None  # words to continue
    top: int | None = None  # this many captions of each image, with their scores
    float32: bool = False  # even on a GPU
    sentence_case: bool = False
    prepend: str | None = None  # added to each caption, unseen by the model
    append: str | None = None

    def __post_init__(self) -> None:
        for name in ("num_beams", "max_new_tokens", "top"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and value > 0):
                raise SEAError(f"`{name}` must be a whole number above 0, not {value!r}.")
        if self.top and self.num_beams and self.top > self.num_beams:
            raise SEAError(f"`top={self.top}` needs as many beams. Raise `num_beams`, or leave it out.")

    def given(self, own_beams: int | None) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value}
        if self.top and self.top > (own_beams or 1):
            given.setdefault("num_beams", self.top)
        return given


class Result(NamedTuple):
    image: str
    captions: list[Caption]  # best first; none if the image could not be read
    error: str | None = None


class Captioner(ABC):
    weights: str  # their fingerprint
    trained_images: TrainedImages
    own_settings: dict[str, Any]  # the decoding that was saved with it
    other_settings: dict[str, Any]  # what else an output file must not mix
    most_tokens: int
    batch_size = 16
    takes_turns = False  # with the threads that prepare images, since it needs every core to itself

    @abstractmethod
    def prepare(self, image: ImageSource, allow_url: bool = False) -> Any:
        """The work on one image alone, which any thread may do. A bad image raises SEAError."""

    @abstractmethod
    def caption(self, prepared: Sequence[Any], decoding: Decoding) -> list[list[Caption]]:
        """Each image's captions, best first."""

    def settings(self, decoding: Decoding) -> dict[str, Any]:
        """What is in force, whether it was asked for or saved with the model."""
        return self.own_settings | decoding.given(self.own_settings["num_beams"])

    def try_out(self, decoding: Decoding) -> None:
        """Raise now what the first batch would."""
        self.caption([self.prepare(Image.new("RGB", (8, 8)))], decoding)

    def stream(
        self,
        images: Iterable[Any],
        decoding: Decoding = Decoding(),
        *,
        batch_size: int | None = None,
        allow_urls: bool = False,
    ) -> Iterator[Result]:
        """One result for each image, in order, computed as they are asked for."""
        size = batch_size or self.batch_size

        def prepare(image: Any) -> tuple[Any, Any]:
            # Shrunk in the thread that decoded it, so only one full-size photo for each thread exists.
            try:
                return image, self.prepare(image, allow_urls)
            except SEAError as error:
                return image, str(error)

        if self.takes_turns:
            batches: Iterator[list[Any]] = (
                list(map_ahead(prepare, part, size)) for part in in_batches(images, size)
            )
        else:
            batches = in_batches(map_ahead(prepare, images, 2 * size), size)
        for batch in batches:
            readable = [prepared for _, prepared in batch if not isinstance(prepared, str)]
            captions = iter(self.caption(readable, decoding) if readable else ())
            for image, prepared in batch:
                yield (
                    Result(image, [], prepared)
                    if isinstance(prepared, str)
                    else Result(image, next(captions))
                )
