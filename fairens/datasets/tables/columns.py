from fairens.inputs import name_key  # noqa: F401
