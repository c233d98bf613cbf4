"""What the released notebooks 08 import to write the report."""
