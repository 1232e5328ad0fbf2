"""Errors that are worded for the operator."""


class InputError(Exception):
    """Bad usage or unreadable input. Commands print the message and exit 2."""


class UnavailableError(Exception):
    """Something that a check needs is missing or refused. The message names the cure."""
