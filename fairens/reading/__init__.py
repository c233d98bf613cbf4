"""Whatever a user brings becomes ``Predictions`` here, by one path."""
