"""Captions files, folders and URLs, and continues what an earlier run began."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from modeling_sea.inference import loading
from modeling_sea.inference.bulk.caption_file import CaptionFile
from modeling_sea.inference.bulk.text_beside import has_text, write_text
from modeling_sea.inference.bulk.worklist import Worklist
from modeling_sea.inference.streaming import Decoding, Result, caption_images
from modeling_sea.model.download import is_url
from modeling_sea.model.errors import SEAError

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    total: int
    waiting: int  # the rest were done before
    results: Iterator[Result]  # each is written as it is taken


@contextmanager
def captioning(
    paths: Sequence[str],
    models: Sequence[str],
    decoding: Decoding,
    *,
    output: str | None = None,
    txt: bool = False,
    shard: tuple[int, int] = (0, 1),
    device: str | None = None,
    batch_size: int | None = None,
) -> Iterator[Job]:
    """The work of `sea caption`. Whatever can be refused is refused before a model is loaded."""
    if txt and any(map(is_url, paths)):
        raise SEAError("`txt=True` writes beside your own files, so give files or folders, and no URL.")
    with ExitStack() as stack:
        work = stack.enter_context(closing(Worklist(paths, shard)))
        file = None if output is None else stack.enter_context(CaptionFile(output, decoding))
        if file and not models and file.was_begun_by(loading.STARTER):
            logger.warning(f"The starter began {output}, so it continues. A new `output` would use base.")
            models = ["starter"]
        model, processor = loading.load_models(models, device)
        total = len(work)
        if file:
            file.resume(work, model, processor)
        elif txt:
            work.discard_if(has_text)

        def results() -> Iterator[Result]:
            for result in caption_images(
                model, processor, work, decoding, batch_size=batch_size, allow_urls=True
            ):
                if file:
                    file.add(result)
                elif txt:
                    write_text(result)
                yield result

        yield Job(total, len(work), results())
