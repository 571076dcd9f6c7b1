"""Caption metrics that match pycocoevalcap's."""

from pathlib import Path

# The folder to give to `evaluate.load`.
EVALUATE_MODULE = str(Path(__file__).with_name("caption_scores"))
