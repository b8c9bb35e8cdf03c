"""Flax backbones: each maps a batch of inputs to a batch of features for the heads to read."""

from rul_jax.models.backbone import Backbone, as_backbone
from rul_jax.models.networks import CNN, GRU, LSTM, MLP, NETWORKS, Attention

__all__ = ["CNN", "GRU", "LSTM", "MLP", "NETWORKS", "Attention", "Backbone", "as_backbone"]
