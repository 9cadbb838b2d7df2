"""Score predictions against labels: python recipes/evaluate.py found labels.tsv"""

from sed_aug.commands.evaluate import main

if __name__ == "__main__":
    main()
