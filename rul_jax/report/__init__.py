"""Words, tables, figures and the HTML page."""
