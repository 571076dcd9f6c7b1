"""Self-Enhanced Attention image captioners for Transformers.

Importing the package registers them with the Auto classes and with `pipeline("image-to-text")`.
"""

from typing import TYPE_CHECKING, Any

from modeling_sea.inference.loading import BASE, BASE_FLICKR8K, STARTER
from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.self_enhancement import register_gain, self_enhanced_attention
from modeling_sea.registration import register

if TYPE_CHECKING:
    from modeling_sea.training.interface import train_scst, train_xe

__all__ = [
    "BASE",
    "BASE_FLICKR8K",
    "STARTER",
    "SEACaptionConfig",
    "SEAError",
    "SEAForImageCaptioning",
    "SEAProcessor",
    "register_gain",
    "self_enhanced_attention",
    "train_scst",
    "train_xe",
]

register(default_model=BASE)


def __getattr__(name: str) -> Any:
    """Training's libraries take seconds to import, which captioning should not wait for."""
    if name not in ("train_xe", "train_scst"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from modeling_sea.training import interface

    return getattr(interface, name)
