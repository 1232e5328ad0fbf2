"""The types that every layer shares. Imports no sibling."""
