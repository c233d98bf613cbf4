"""The report of `fairens audit`: its repairs, its page and its folder."""
