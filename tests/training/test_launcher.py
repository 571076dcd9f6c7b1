"""SIGTERM to the real `accelerate launch`, which kills a child that has not ended a few seconds later."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest

from tests.training.runs import command, latest, record

pytestmark = pytest.mark.slow

SCRIPT = """
import json, pathlib, sys, time
from modeling_sea.training.run.loop import Run
from sea_cli.main import main

begin, end = Run.begin_step, Run.end_step
def slowly(run):
    pathlib.Path(sys.argv[2], f"began-{run.progress.step + 1}").touch()
    time.sleep(2)
    begin(run)
Run.begin_step = slowly
# As a GPU does, on which looking for a signal has a cost.
def as_on_a_gpu(run, skipped):
    run.processes.__dict__["device"], device = run.processes.device.__class__("meta"), run.processes.device
    try:
        end(run, skipped)
    finally:
        run.processes.__dict__["device"] = device
Run.end_step = as_on_a_gpu
sys.exit(main(json.loads(sys.argv[1])))
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_sigterm_leaves_a_checkpoint_of_the_current_step(processes, tiny_flags, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        group = f"--multi_gpu --main_process_ip 127.0.0.1 --main_process_port {probe.getsockname()[1]}"
    words = json.dumps(command("xe", tmp_path / "run", tiny_flags, "--max_steps 50 --use_cpu"))
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", str(processes)]
    launch += [*group.split() * (processes > 1), tmp_path / "script.py", words, tmp_path]
    with subprocess.Popen(
        launch, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ) as launcher:
        while not (tmp_path / "began-2").exists():
            assert launcher.poll() is None
            time.sleep(0.01)
        launcher.terminate()
    assert latest(tmp_path / "run").name == "checkpoint-2" and record(tmp_path / "run")["step"] == 2
    assert not (tmp_path / "began-3").exists()
