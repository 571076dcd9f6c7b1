"""Beam search at the paper's size, beside BART, CTranslate2 and the machine's own limit."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import BartConfig, BartForConditionalGeneration

from benchmarks.timing import Sides
from modeling_sea import SEACaptionConfig, SEAForImageCaptioning
from modeling_sea.model.linear import linear

IMAGES, CELLS, BEAMS, TOKENS = 16, 144, 5, 14
MATRIX, PRODUCTS = 2048, 8
NEEDED_OPERATIONS = 10.15e9  # for an image, in the meshed search


def search(**config: Any) -> Any:
    torch.manual_seed(0)
    model = SEAForImageCaptioning(SEACaptionConfig(**config)).eval()
    features = torch.randn(IMAGES, CELLS, model.config.feature_size)

    def work() -> None:
        found = model.generate(image_features=features, num_beams=BEAMS, max_new_tokens=TOKENS)
        assert found.shape[1] == TOKENS + 1 and not (found == model.config.eos_token_id).any()

    return work


def products_in(work: Any) -> float:
    """How many runs of `matrix_products` take as many operations as `work`."""
    plain_kernels = sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False)
    with plain_kernels[0], plain_kernels[1], FlopCounterMode(display=False) as counter:  # it knows no others
        work()
    # Never more than the search needs, so that wasted work cannot count as speed.
    return min(counter.get_total_flops(), IMAGES * NEEDED_OPERATIONS) / (PRODUCTS * 2 * MATRIX**3)


def matrix_products() -> Any:
    left, right, out = torch.randn(3, MATRIX, MATRIX)
    return lambda: [torch.mm(left, right, out=out) for _ in range(PRODUCTS)]


def our_matrix_products() -> Any:
    """The same products by our linear layer, which on some CPUs is much faster than `torch.mm`."""
    left, right = torch.randn(2, MATRIX, MATRIX)

    @torch.no_grad()
    def work() -> None:
        for _ in range(PRODUCTS):
            linear(left, right)

    return work


def bart_searches(folder: Path) -> Sides:
    """A BART of our sizes. It embeds its 144 source tokens, where we must project 3,072 features each."""
    import ctranslate2

    ours = SEACaptionConfig()
    sizes = {
        "layers": ours.decoder_layers,
        "attention_heads": ours.num_attention_heads,
        "ffn_dim": ours.ffn_dim,
    }
    both = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = BartConfig(
        vocab_size=ours.vocab_size,
        d_model=ours.d_model,
        activation_function="relu",
        forced_eos_token_id=None,
        **both,
    )
    torch.manual_seed(0)
    bart = BartForConditionalGeneration(config).eval()
    source = torch.randint(4, config.vocab_size, (IMAGES, CELLS))
    translator = ctranslate2.Translator(
        _convert(bart, folder), compute_type="float32", intra_threads=torch.get_num_threads()
    )
    words = [[str(token) for token in row] for row in source.tolist()]

    def stock() -> None:
        found = bart.generate(source, num_beams=BEAMS, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
        assert found.shape[1] == TOKENS + 1

    def converted() -> None:
        found = translator.translate_batch(
            words, beam_size=BEAMS, min_decoding_length=TOKENS, max_decoding_length=TOKENS
        )
        assert all(len(each.hypotheses[0]) == TOKENS for each in found)

    return {"bart": stock, "ctranslate2": converted}


def _convert(bart: BartForConditionalGeneration, folder: Path) -> str:
    from ctranslate2.converters import TransformersConverter

    vocabulary = {str(index): index for index in range(bart.config.vocab_size)}
    tokenizer = SimpleNamespace(
        get_vocab=lambda: vocabulary, convert_ids_to_tokens=str, bos_token="0", eos_token="2", unk_token="3"
    )

    class Converter(TransformersConverter):
        def load_tokenizer(self, *args: Any, **kwargs: Any) -> Any:
            return tokenizer

    bart.config.normalize_before = False
    bart.save_pretrained(folder / "bart")
    return Converter(str(folder / "bart")).convert(str(folder / "converted"))
