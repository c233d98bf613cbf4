"""The report of `fairens audit`: flags → `Options` → `Facts` → the files and the page."""
