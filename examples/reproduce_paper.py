"""Download COCO, train the paper's model on a GPU, and print its scores beside the paper's.

    python examples/reproduce_paper.py work --rehearse    # every step, on 28 photos
    python examples/reproduce_paper.py work --publish org/sea-rn50x16

Repeat the command to continue it. docs/reproducing.md says what it needs.
"""

import argparse
from pathlib import Path

from modeling_sea.model.hub_upload import Publication
from modeling_sea.research.reproduction.coco import archives_at
from modeling_sea.research.reproduction.paper import reproduce
from sea_cli.main import Parser, run_command
from sea_cli.settings_flags import setting


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("work", type=Path, help="a folder for the data, the feature cache and both runs")
    add("--rehearse", action="store_true", help="fetch a few photos, take two steps, and upload nothing")
    add("--publish", metavar="OWNER/NAME", help="upload the finished model")
    add("--license", metavar="ID", help="for --publish, such as apache-2.0")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="as in a recipe")
    add("--mirror", metavar="URL", help="a folder that holds the three archives")
    add("--checksums", type=Path, metavar="FILE", help="as sha256sum prints them, if the mirror's differ")
    add("--force", action="store_true", help="go on though disk, memory or a GPU is lacking")
    args = parser.parse_args(argv)

    def work() -> None:
        archives = archives_at(args.mirror, args.checksums)
        publication = Publication(args.publish, license=args.license) if args.publish else None
        options = {"rehearsal": args.rehearse, "force": args.force, "publication": publication}
        print(reproduce(args.work, archives, dict(args.set), **options))

    return run_command("reproduce_paper.py", work)


if __name__ == "__main__":
    raise SystemExit(main())
