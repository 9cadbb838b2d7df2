"""The subcommands of `sed-aug`, which the scripts in `recipes/` call too."""
