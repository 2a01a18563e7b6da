"""The one kind of error that is the input's fault, not ours."""


class InputError(Exception):
    """Something given to streamsv cannot be used. The message names the cause and is fit to show to a user."""
