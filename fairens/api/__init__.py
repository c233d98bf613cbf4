"""The public functions and estimators: each is the intake, and then the mathematics."""
