"""Self-Enhanced Attention image captioners for Transformers.

Importing the package registers them with the Auto classes and with `pipeline("image-to-text")`.
"""

from modeling_sea.inference.loading import STARTER
from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.processing_sea_caption import SEAProcessor
from modeling_sea.model.self_enhancement import register_gain, self_enhanced_attention
from modeling_sea.registration import register

__all__ = [
    "STARTER",
    "SEACaptionConfig",
    "SEAError",
    "SEAForImageCaptioning",
    "SEAProcessor",
    "register_gain",
    "self_enhanced_attention",
]

register(default_model=STARTER)
