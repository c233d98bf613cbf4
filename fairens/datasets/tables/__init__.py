"""The first release's home of `fairens.reading.Reading`."""
