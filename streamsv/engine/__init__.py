"""Many calls at once: bytes and requests in, events out. Nothing here has a socket, a clock or a database."""
