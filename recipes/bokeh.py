"""Blur a picture by its depth map: python recipes/bokeh.py photo.png disparity.npz"""

from sed_aug.commands.bokeh import main

if __name__ == "__main__":
    main()
