"""Pure rules that turn evidence and limits into findings."""
