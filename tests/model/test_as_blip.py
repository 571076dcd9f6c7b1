"""What someone who knows Transformers' other captioners expects."""

import pytest
import torch
from PIL import Image
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, pipeline

from modeling_sea import SEAError
from modeling_sea.inference.loading import load_captioner


@pytest.fixture
def photos(shapes):
    return sorted(map(str, shapes.parent.glob("val_*.png")))[:5]


def test_generate_continues_the_processors_text(captioner, photos):
    model, processor = captioner
    texts = ["a black picture with", "a small", "a white picture with"]
    alone = [
        processor.decode(model.generate(**processor(p, t))[0]) for p, t in zip(photos, texts, strict=False)
    ]
    assert all(found.startswith(f"{text} ") for found, text in zip(alone, texts, strict=True))
    assert processor.batch_decode(model.generate(**processor(photos[:3], texts))) == alone
    several = processor.batch_decode(model.generate(**processor(photos[:3], texts), num_return_sequences=2))
    assert several[::2] == alone
    assert all(
        each.startswith("a large")
        for each in processor.decode(model.generate(**processor(photos, "a large")))
    )


@pytest.mark.parametrize(
    "captions", [["a red square", ["a big red square", "a shape"]], ["a dog", "a red cat"]]
)
def test_seq2seq_trainer_trains_and_predicts_without_seeing_the_answer(
    trained_run, photos, tmp_path, captions
):
    model, processor = load_captioner(trained_run)
    rows = [{"image": photo, "text": captions[index % 2]} for index, photo in enumerate(photos)]
    settings = {
        "max_steps": 2,
        "per_device_eval_batch_size": 3,
        "label_smoothing_factor": 0.1,
        "use_cpu": True,
    }
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            tmp_path, predict_with_generate=True, remove_unused_columns=False, **settings
        ),
        data_collator=lambda rows: processor([row["image"] for row in rows], [row["text"] for row in rows]),
        train_dataset=rows,
        processing_class=processor,
    )
    assert trainer.train().training_loss > 0
    found = trainer.predict(rows)
    free = processor.batch_decode(model.eval().generate(**processor(photos)))
    assert processor.batch_decode(found.predictions) == free and all(free)
    assert processor.decode(torch.tensor(found.label_ids[1])) == captions[1]


def test_the_processor_says_when_it_changes_a_caption(captioner):
    _, processor = captioner
    with pytest.warns(UserWarning, match="cut to 40 tokens"):
        assert processor(text="a " * 40)["labels"].shape == (1, 40)
    with pytest.warns(UserWarning, match="lower case"):
        assert processor(text=[["A dog"]], padding="max_length")["labels"].shape == (1, 1, 40)


def test_a_bad_image_among_many_is_named_by_its_place(captioner, trained_run):
    images = [Image.new("RGB", (8, 8)), b"not an image"]
    caption = pipeline("image-to-text", str(trained_run))
    for attempt in (
        lambda: caption(images, batch_size=2),
        lambda: [*caption(iter(images))],
        lambda: captioner[1](images),
    ):
        with pytest.raises(SEAError, match=r"images\[1\]: The image cannot be read"):
            attempt()
