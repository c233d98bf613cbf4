"""Released modules of `fairens.lesson`."""
