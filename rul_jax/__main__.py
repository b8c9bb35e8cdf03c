"""``python -m rul_jax`` is ``rul-jax``."""

from rul_jax.cli import console

if __name__ == "__main__":
    console()
