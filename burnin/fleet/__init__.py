"""Statistics over the store and over field histories."""
