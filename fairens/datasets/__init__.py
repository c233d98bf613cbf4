"""One module for each data set. ``images`` reads and prepares pictures of any origin."""
