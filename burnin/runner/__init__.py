"""Workers, deadlines, launchers, and the order of a run."""
