"""The studies and benchmarks behind the figures in the docs. Each prints Markdown tables."""
