"""Check labels and recordings before training: python recipes/check_data.py my_folder"""

from sed_aug.commands.check_data import main

if __name__ == "__main__":
    main()
