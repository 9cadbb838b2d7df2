"""Compare the runs of a sweep: python recipes/compare.py multirun/"""

from sed_aug.commands.compare import main

if __name__ == "__main__":
    main()
