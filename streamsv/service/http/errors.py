"""A request that is refused with a particular status."""

from http import HTTPStatus


class RefusedError(Exception):
    """Its message is fit to show to whoever sent the request."""

    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.status = status
