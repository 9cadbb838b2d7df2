"""Reading and writing the label files that people keep."""
