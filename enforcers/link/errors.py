"""The one error that the link agent shows to an operator."""


class LinkError(Exception):
    """A link cannot be shaped. The message gives the cause and the fix."""
