from fairens.reading.columns import categories, name_key, rows, texts, tidy  # noqa: F401
