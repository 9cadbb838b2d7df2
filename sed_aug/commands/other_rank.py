"""What Lightning runs to start each further DDP rank of `sed-aug train`."""

import sys

from sed_aug.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
