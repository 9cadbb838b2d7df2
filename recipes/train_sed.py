"""Train and score a sound event detector: python recipes/train_sed.py aug=mixup+filtaug"""

from sed_aug.commands.train import main

if __name__ == "__main__":
    main()
