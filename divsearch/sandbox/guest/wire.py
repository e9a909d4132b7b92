"""What the two sides of a sandbox say to each other."""

import os

# To the supervisor.
RUN, STOP = b"r", b"s"
# From the supervisor, or from its child before that runs anything untrusted.
READY, CONFINED, SUCCEEDED, FAILED = b"R", b"C", b"0", b"1"
# The first byte of a frame.
CALL, RETURNED, RAISED = b"c", b"=", b"!"

CHANNEL = 3
"""A child's descriptor for frames, each a length and then that many bytes."""
LENGTH_BYTES = 8
FAULT = b"\0fault:"
"""In a failed script's output, what comes before its error."""
MOST_FAULT_BYTES = 300
MOST_TEXT = 1 << 20
"""Characters of one of an evaluator's artifacts."""


def fault(error: BaseException) -> bytes:
    return f"{type(error).__name__}: {error}".encode(errors="replace")[:MOST_FAULT_BYTES]


def framed(body: bytes) -> bytes:
    return len(body).to_bytes(LENGTH_BYTES) + body


def send(body: bytes) -> None:
    unsent = memoryview(framed(body))
    while unsent:
        unsent = unsent[os.write(CHANNEL, unsent) :]


def receive(descriptor: int = CHANNEL) -> bytes:
    return _read(descriptor, int.from_bytes(_read(descriptor, LENGTH_BYTES)))


def _read(descriptor: int, count: int) -> bytes:
    received = bytearray()
    while len(received) < count:
        if not (more := os.read(descriptor, min(count - len(received), 1 << 20))):
            os._exit(1)  # The other side has gone.
        received += more
    return bytes(received)
