"""Train a captioner with cross-entropy. With no flags, a short demonstration.

    accelerate launch examples/train_xe.py --data DATA --output_dir runs/xe

It is `sea train xe`, and `--help` lists the flags. The loop is in modeling_sea/training/xe.py.
"""

import sys

from sea_cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["train", "xe", *sys.argv[1:]]))
