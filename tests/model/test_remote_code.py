import pytest
from transformers import pipeline

from tests.hub.bare_python import ESSENTIALS, BarePython

pytestmark = pytest.mark.slow

FINE_TUNE = """
import json, sys
from transformers import AutoModel, AutoProcessor, Trainer, TrainingArguments, pipeline

run, photo = sys.argv[1:]
model = AutoModel.from_pretrained(run, trust_remote_code=True)
processor = AutoProcessor.from_pretrained(run, trust_remote_code=True)
tower = [weight.clone() for weight in model.tower.parameters()]
rows = [{"image": photo, "caption": "circle circle red"}] * 2
trainer = Trainer(
    model,
    TrainingArguments(
        "checkpoints", max_steps=40, learning_rate=1e-2, remove_unused_columns=False, use_cpu=True
    ),
    data_collator=lambda rows: processor([row["image"] for row in rows], [row["caption"] for row in rows]),
    train_dataset=rows,
    eval_dataset=rows,
    processing_class=processor,
)
losses = [trainer.evaluate()["eval_loss"]]
trainer.train()
losses.append(trainer.evaluate()["eval_loss"])
trainer.save_model("tuned")

captioner = pipeline("image-to-text", model="tuned", trust_remote_code=True)
found = {
    "module": type(captioner.model).__module__,
    "caption": captioner(photo)[0]["generated_text"],
    "losses": losses,
    "frozen": all(a.equal(b) for a, b in zip(tower, captioner.model.tower.parameters())),
    "missing": [],
}
for name in ("open_clip:RN50", "timm:resnet18"):
    try:
        AutoModel.from_pretrained(run, trust_remote_code=True, vision_tower=name)
    except ImportError as error:
        found["missing"].append(str(error))
print(json.dumps(found))
"""


def test_remote_code_is_fine_tuned_by_the_stock_trainer_and_names_a_missing_library(
    trained_run, shapes, tmp_path
):
    photo = str(min(path for path in shapes.parent.rglob("*") if path.suffix in (".png", ".jpg")))
    found = BarePython(tmp_path, [*ESSENTIALS, "accelerate"]).run(FINE_TUNE, trained_run, photo)
    assert found["module"].startswith("transformers_modules.") and found["frozen"]
    assert found["losses"][1] < found["losses"][0] / 5
    assert found["caption"] == "circle circle red"
    assert pipeline("image-to-text", model=tmp_path / "tuned")(photo) == [
        {"generated_text": found["caption"]}
    ]
    assert found["missing"] == [
        "The tower 'open_clip:RN50' needs open_clip: pip install open_clip_torch",
        "The tower 'timm:resnet18' needs timm: pip install timm",
    ]
