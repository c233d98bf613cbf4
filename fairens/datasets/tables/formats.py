from fairens.reading.formats import open_table  # noqa: F401
