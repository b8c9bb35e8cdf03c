"""The questions that `Results` can answer: comparisons, rankings, sensitivity and power."""
