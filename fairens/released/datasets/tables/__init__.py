"""The first release's home of `fairens.intake.Reading`."""
