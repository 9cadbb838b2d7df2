"""Find sound events in audio files: python recipes/predict.py RUN_FOLDER recordings/ -o found"""

from sed_aug.commands.predict import main

if __name__ == "__main__":
    main()
