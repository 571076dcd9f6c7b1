"""Measures where the embeddings of photos lie, for a model that is new."""

import torch
from safetensors import safe_open
from torch import Tensor

from modeling_sea.data.features import ImageInputs
from modeling_sea.data.prefetch import in_batches
from modeling_sea.inference.loading import BASE
from modeling_sea.model.captioning import features_of
from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.training.networks import Networks
from modeling_sea.training.training_data import some_rows

_MOST_PHOTOS = 2000


def set_centre(networks: Networks, name: str, centre: Tensor) -> None:
    for network in filter(None, (networks.student, networks.teacher)):
        network.encoder.get_buffer(f"embedding.{name}").copy_(centre)


def centre_on_photos(networks: Networks, images: list[str], inputs: ImageInputs) -> None:
    """With no photos, take both of the base model's centres, if it has the same tower."""
    model = networks.student
    if model.encoder.embedding is None or model.encoder.embedding.photo_centre.any():
        return
    if images:
        batches = in_batches((images[row] for row in some_rows(len(images), _MOST_PHOTOS)), 16)
        found = [features_of(model, inputs.load(batch))[:, 0].float().clone() for batch in batches]
        set_centre(networks, "photo_centre", torch.cat(found).mean(0))
        return
    base = SEACaptionConfig.from_pretrained(BASE)
    if not model.config.tower_source or model.config.tower_source["sha256"] != base.tower_source["sha256"]:
        raise SEAError(
            "With no photos, a new model cannot tell where its tower puts them. Give --data, a few dozen "
            f"captioned photos, or use the tower {base.vision_tower}."
        )
    with safe_open(BASE / "model.safetensors", "pt") as stored:
        for name in ("photo_centre", "sentence_centre"):
            set_centre(networks, name, stored.get_tensor(f"encoder.embedding.{name}"))
