"""`python -m sweeper.launch ablation=heads`: the same as `sweeper launch`."""

import sys

from sweeper.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["launch", *sys.argv[1:]]))
