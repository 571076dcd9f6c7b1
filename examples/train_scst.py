"""Continue a captioner with self-critical training.

    accelerate launch examples/train_scst.py --model runs/xe --data DATA --output_dir runs/scst

It is `sea train scst`, and `--help` lists the flags. The loop is in modeling_sea/training/scst.py.
"""

import sys

from sea_cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["train", "scst", *sys.argv[1:]]))
