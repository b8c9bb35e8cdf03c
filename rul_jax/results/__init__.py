"""Predictions beside their labels, and what follows from them. Nothing here knows of models."""
