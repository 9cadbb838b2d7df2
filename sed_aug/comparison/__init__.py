"""Which chain wins, from the run folders of a sweep."""
