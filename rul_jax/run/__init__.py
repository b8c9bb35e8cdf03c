"""A sweep from its settings to its folder. A `Run` is `Results` with the trained models."""
