import pytest
import torch

from modeling_sea import SEAProcessor
from modeling_sea.data.vocabulary import learn_tokenizer
from modeling_sea.training.teacher import twin
from modeling_sea.training.unlearned_tokens import redraw_unlearned_tokens
from tests.tiny import tiny_model


@pytest.mark.parametrize("tied", [True, False])
def test_only_collapsed_tokens_that_the_captions_use_are_redrawn(tied):
    processor = SEAProcessor(learn_tokenizer(["a"], 259), caption_style="verbatim")
    student = tiny_model(vocab_size=259, tie_word_embeddings=tied)
    table = (student.decoder.head or student.decoder.embedding).weight.data
    capitals = processor.tokenizer.convert_tokens_to_ids(list("ABC"))
    table[capitals] = table[capitals[0]] + 1e-3 * torch.randn(3, 16)
    before, teacher = table.clone(), twin(student)

    assert redraw_unlearned_tokens([student, teacher], processor, ["A dog", "B"]) == 2
    assert (table != before).any(1).nonzero().flatten().tolist() == capitals[:2]
    assert torch.cosine_similarity(*table[capitals[:2]], dim=0) < 0.9
    torch.testing.assert_close(teacher.state_dict(), student.state_dict())
