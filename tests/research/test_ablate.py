import json
import math
import runpy
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from PIL import Image
from scipy import stats

from modeling_sea import SEACaptionConfig
from modeling_sea.model.vision_tower import find_library
from modeling_sea.research.ablation.grid import Grid, read_grid
from modeling_sea.research.ablation.results import Result, SeedNoise
from modeling_sea.research.ablation.running import Experiment
from modeling_sea.research.ablation.tables import render_tables
from modeling_sea.training.run import processes
from modeling_sea.training.run.folder import decisive
from modeling_sea.training.run.loop import Run
from sea_cli.main import main as sea

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
main = runpy.run_path(str(EXAMPLES / "ablate.py"))["main"]

GRID = """
title: Shapes
seeds: [1, 2]
settings: {grid_pooling: 1, d_model: 32, ffn_dim: 32, encoder_layers: 1, decoder_layers: 1, max_steps: 30,
           eval_steps: 30, learning_rate: 1e-2}
variants:
  - {name: No SEA, settings: {sea_placement: []}, published: {cider: 122.6}}
  - {name: $\\frac$ | constant, settings: {sea_gain: constant, sea_suppression: 0.5},
     published: {cider: 126.8}}
  - {name: SCST, scst_from: No SEA, settings: {max_steps: 1, lr_scheduler_type: constant, warmup_steps: 0}}
"""


@pytest.fixture(scope="module")
def ablate(tmp_path_factory, shapes, tiny_tower):
    def run(folder, *extra, grid=GRID):
        path = tmp_path_factory.mktemp("grid") / "shapes.yaml"
        path.write_text(grid.replace("settings: {grid", f"settings: {{vision_tower: {tiny_tower}, grid"))
        flags = [
            "--set",
            "mixed_precision=no",
            "--set",
            "per_device_train_batch_size=8",
            "--set",
            "memory_slots=2",
        ]
        return main([str(path), "--data", str(shapes), "--output_dir", str(folder), *flags, *extra])

    return run


@pytest.fixture(scope="module")
def finished(ablate, tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("ablation")
    assert ablate(folder, "--shard", "1/2") == 0
    assert "not run" in (folder / "shapes-test.md").read_text()
    assert ablate(folder) == 0
    return folder


def test_each_run_is_scored_as_sea_evaluate_scores_it(finished, shapes, tmp_path, capsys):
    run = shutil.copytree(finished / "no-sea/seed-2", tmp_path / "run")
    assert sea(["evaluate", f"--model={run}", f"--data={shapes}", f"--output_dir={tmp_path}", "--json"]) == 0
    result = Result.read(run, "test")
    assert result.scores["cider"] == pytest.approx(json.loads(capsys.readouterr().out)["cider"])
    assert result.scores["cider"] > 0 and result.metrics.keys() == {"student", "teacher"}
    assert (run / f"test/{result.kept}.json").read_text() == (tmp_path / "predictions.json").read_text()


def test_runs_get_their_seed_settings_and_start(finished):
    settings = json.loads((finished / "scst/seed-2/run.json").read_text())["settings"]
    assert (settings["stage"], settings["seed"]) == ("scst", 2)
    assert Path(settings["model"]) == finished / "no-sea/seed-2"
    assert Result.read(finished / "no-sea/seed-1", "test").gain == {}
    gain = Result.read(finished / "frac-constant/seed-1", "test").gain
    assert (gain["mean"], gain["sd"]) == pytest.approx((0.5 * (math.e + 1), 0), abs=1e-5)


def test_finished_runs_are_skipped_even_without_checkpoints(ablate, finished, tmp_path, monkeypatch, capsys):
    copy = shutil.copytree(finished, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints"))
    shutil.rmtree(copy / "scst/seed-1/test")
    monkeypatch.setattr(
        "modeling_sea.research.ablation.running.train", lambda settings: pytest.fail("trained again")
    )
    assert ablate(copy) == 0
    printed = capsys.readouterr().out
    assert printed == (finished / "shapes-test.md").read_text() and "(published +4.2)" in printed
    assert r"\| constant" in printed and Image.open(copy / "shapes-test.png").width > 500


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("d_model: 32", "d_model: 64", "holds another run, with d_model 32"),
        ("sea_gain: constant, ", "", "with sea_gain 'constant' (now 'adaptive')"),
        ("max_steps: 1,", "max_steps: 2,", "with max_steps 1 (now 2)"),
        ("scst_from: No SEA", "scst_from: $\\frac$ | constant", "with other starting settings"),
        ("sea_suppression: 0.5", "dropout: 1.5", "--dropout must be"),
        ("sea_suppression: 0.5", "tokenizer: clipp", "must be 'clip' or 'learned'"),
        ("sea_suppression: 0.5", "vision_tower: 'timm:resnet5O'", "resnet5O"),
        ("sea_gain:", "sea_gian:", "unknown setting 'sea_gian'. Did you mean sea_gain?"),
        ("sea_gain: constant", "sea_gain: wobbly", "register_gain"),
        ("name: SCST", "name: no sea", "a name of its own"),
        ("scst_from: No SEA", "scst_from: SCST", "not an earlier variant"),
        ("max_steps: 1,", "seed: 1,", "seed is set for each run"),
        ("seeds:", "seed:", "seed: Extra inputs"),
        ("variants:", "variants", "not valid YAML"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_training(ablate, finished, capsys, old, new, message):
    assert ablate(finished, "--seeds", "7", "1", grid=GRID.replace(old, new)) == 1
    assert message in capsys.readouterr().err and not list(finished.glob("*/seed-7"))


def test_a_signal_during_the_last_validation_stops_the_grid(ablate, tmp_path, monkeypatch):
    validate = Run.validate
    monkeypatch.setattr(Run, "validate", lambda run: signal.raise_signal(signal.SIGTERM) or validate(run))
    assert ablate(tmp_path, "--set", "max_steps=1") == 143
    assert len(list(tmp_path.glob("*/*/run.json"))) == 1


def test_scores_on_other_references_are_not_shown(ablate, finished, tmp_path, shapes, capsys):
    edited = json.loads(shapes.read_text())
    next(image for image in edited["images"] if image["split"] == "test")["sentences"][0]["raw"] = "a dog"
    (tmp_path / "edited.json").write_text(json.dumps(edited))
    data = ["--data", str(tmp_path / "edited.json"), "--images", str(shapes.parent)]
    assert ablate(shutil.copytree(finished, tmp_path / "copy"), *data, "--tables_only") == 0
    assert capsys.readouterr().out.count("not run") == 3


def test_shards_hold_every_run_once_and_scst_with_its_start():
    grid = Grid.model_validate(yaml.safe_load(GRID))
    parts = [[(cell.variant.name, cell.seed) for cell in grid.shard(index, 3)] for index in (1, 2, 3)]
    assert sorted(cell for part in parts for cell in part) == sorted((v.name, s) for v, s in grid.cells)
    assert all(("No SEA", seed) in part for part in parts for name, seed in part if name == "SCST")


def test_the_interval_over_seeds_is_students():
    first, second = [60.0, 61.5, 60.6], [62.0, 61.1, 63.4, 62.2]
    low, high = stats.ttest_ind(second, first).confidence_interval()
    noise = SeedNoise.of([first, second, [70.0]])
    assert noise.margin(3, 4) == pytest.approx((high - low) / 2)
    shift = noise.detectable(3, 4) / (noise.deviation * (1 / 3 + 1 / 4) ** 0.5)
    assert stats.nct.sf(stats.t.ppf(0.975, 5), 5, shift) == pytest.approx(0.8, abs=0.01)
    assert SeedNoise.of([[1.0], [2.0]]) is None


def test_the_tables_give_means_differences_and_both_networks():
    def result(cider):
        metrics = {"teacher": {"cider": cider}, "student": {"cider": cider - 5}}
        return Result("", "teacher", metrics, {"a": cider - 9, "b": cider + 9}, {})

    grid = Grid(title="T", variants=[{"name": "old"}, {"name": "new"}])
    tables = render_tables(grid, {"old": [result(60), result(62)], "new": [result(63), result(65)]}, "test")
    assert "| old | – | – | – | 61.0 | 56.7 to 65.3 | 60.0, 62.0 |" in tables  # t = 4.303, deviation √2
    assert "| new | old | +3.0 | -3.1 to +9.1 | +3.0 to +3.0 | 7.6 |" in tables
    assert "| new | 59.0 | 64.0 |" in tables


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("grids/*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_grids_describe_real_models(path):
    grid = read_grid(path)
    experiment = Experiment(grid, "data", {}, Path("runs"), "test", {})
    runs = [experiment.settings(cell) for cell in grid.cells]
    assert len({json.dumps(decisive(run)) for run in runs}) == len(runs)
    for tower in {SEACaptionConfig(**run.as_dict()["architecture"]).vision_tower or "" for run in runs}:
        if tower.startswith("open_clip:"):
            assert find_library(tower).describe(384, {})["image_size"] == 384


def test_the_time_that_processes_wait_reaches_training_and_scoring(ablate, tmp_path, monkeypatch):
    timeouts, state = [], processes.PartialState

    class Watched(state):
        def __init__(self, **options):
            timeouts.extend([options["timeout"].seconds] if options else [])
            super().__init__(**options)

    monkeypatch.setattr(processes, "PartialState", Watched)
    grid = GRID.partition("  - {name: $")[0]
    assert ablate(tmp_path, "--seeds", "1", "--set", "ddp_timeout=77", "--set", "max_steps=1", grid=grid) == 0
    assert len(timeouts) >= 2 and set(timeouts) == {77}
