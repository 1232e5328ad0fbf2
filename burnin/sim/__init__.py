"""Virtual nodes behind the same interfaces as real ones, with injected faults."""
