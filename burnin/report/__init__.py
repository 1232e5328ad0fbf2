"""Terminal, HTML and export formats."""
