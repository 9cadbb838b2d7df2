"""See and hear what a chain does: python recipes/preview.py aug=shift+mixup+filtaug audio=true"""

from sed_aug.commands.preview import main

if __name__ == "__main__":
    main()
