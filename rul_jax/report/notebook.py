"""Results that draw themselves at the end of a notebook's cell."""

from rul_jax.results.results import Results


class DisplayedResults(Results):
    """`Results`, which a notebook shows as their answer, frontier and picks."""

    def _repr_html_(self) -> str:
        from rul_jax.report.page import card  # Matplotlib is slow to import

        return card(self)
