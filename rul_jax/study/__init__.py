"""Sweeps and analyses put together: a finished `Run`, and the questions that it can answer."""
