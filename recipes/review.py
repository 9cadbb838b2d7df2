"""Review a sample of detections: python recipes/review.py PREDICTIONS -o FOLDER"""

from sed_aug.commands.review import main

if __name__ == "__main__":
    main()
