"""`python -m sed_aug` is `sed-aug`."""

from sed_aug.commands.main import main

if __name__ == "__main__":
    main()
