"""The scores that need more than captions: the images themselves, or the objects in them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from modeling_sea.data.annotations import Pairs
from modeling_sea.data.objects import ObjectList, read_synonyms
from modeling_sea.evaluation.match import Matcher
from modeling_sea.metrics.hallucination import Objects, chair
from modeling_sea.metrics.scoring import Scores
from modeling_sea.metrics.statistic import Statistic
from modeling_sea.model.errors import SEAError
from modeling_sea.model.tower_library import DUAL_ENCODER


class ImageScores:
    """Make it before any long work, since it refuses what is wrong with its files."""

    def __init__(
        self,
        match: bool = False,
        ref_match: bool = False,
        match_encoder: str | None = None,
        objects: str | os.PathLike[str] | None = None,
        synonyms: str | os.PathLike[str] | None = None,
        encoding: str = "utf-8-sig",
        device: str | None = None,
    ) -> None:
        if bool(objects) != bool(synonyms):
            raise SEAError(
                "CHAIR needs both `objects`, those in each image, and `synonyms`, the words for them."
            )
        self.listed = ObjectList(Path(objects), encoding) if objects else None
        if self.listed and synonyms:
            self.objects = Objects(read_synonyms(Path(synonyms), encoding))
            if unknown := [name for name in self.listed.names if not self.objects.class_of(name)]:
                raise SEAError(
                    f"{objects} has the object {unknown[0]!r}, which {synonyms} lacks. Add a line for it."
                )
        self.encoder, self.ref_match = match_encoder or DUAL_ENCODER, ref_match
        self.matcher = Matcher(self.encoder, device) if match or ref_match or match_encoder else None

    def add_to(self, scores: Scores, pairs: Pairs, captions: Sequence[str]) -> Scores:
        if self.listed:
            scores = self._with_chair(self.listed, scores, pairs, captions)
        if not self.matcher:
            return scores
        found = {"match": self.matcher.scores(pairs.images, captions)}
        if self.ref_match:
            found["ref_match"] = self.matcher.with_references(found["match"], captions, pairs.captions)
        name = Path(self.encoder).resolve().name if Path(self.encoder).is_dir() else self.encoder
        note = (
            f"The match score is by {name}. It does not compare with another encoder's, and it flatters a "
            "model that is built on this one" + ", as base is" * (name == DUAL_ENCODER) + "."
        )
        statistics = {key: Statistic.mean_of(each) for key, each in found.items()}
        per_image = {key: (100 * each).tolist() for key, each in found.items()}
        return replace(scores.plus(statistics, [note], **per_image), match_encoder=name)

    def _with_chair(
        self, listed: ObjectList, scores: Scores, pairs: Pairs, captions: Sequence[str]
    ) -> Scores:
        found = map(listed.find, pairs.ids, pairs.images)
        present = [own and {str(self.objects.class_of(name)) for name in own} for own in found]
        if (unlisted := present.count(None)) == len(present):
            raise SEAError(
                f"{listed.path} lists none of these images, such as {pairs.ids[0]}. Check `objects`."
            )
        statistics, invented = chair(self.objects, captions, pairs.captions, present)
        notes = [f"CHAIR leaves out {unlisted:,} images that {listed.path.name} does not list."] * bool(
            unlisted
        )
        return scores.plus(statistics, notes, invented=invented)
