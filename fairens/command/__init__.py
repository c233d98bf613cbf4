"""The `fairens` command: its flags, the report, and running notebooks."""
