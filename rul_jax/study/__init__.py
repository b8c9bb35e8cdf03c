"""The questions that a finished `Run`, or predictions from elsewhere, can answer."""
