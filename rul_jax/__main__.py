"""``python -m rul_jax`` is ``rul-jax``."""

from rul_jax.cli import main

if __name__ == "__main__":
    main()
