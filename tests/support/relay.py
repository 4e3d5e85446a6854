"""A TCP relay on loopback that stands for a member's line, and fails as lines do."""

import socket
import threading
import time
from contextlib import suppress

from fedtally.deploy.processes import LOOPBACK

_PIECE_BYTES = 16_384


class Relay:
    """Passes connections on to a port on loopback. Set its attributes to disturb them.

    It can't read TLS, so it tells a large upload from other calls by its size alone.
    """

    def __init__(self, target_port):
        self.is_refusing = False
        """Close each new connection at once, which interrupts its TLS handshake."""
        self.refused = 0
        self.is_frozen = False
        """Hold all bytes back, and close nothing."""
        self.stall_after = None
        """Hold a connection's upload back once it has sent this many bytes with no answer."""
        self.stalled = 0
        self.drop_answer_after = None
        """Close a connection in place of the answer to a request of this many bytes or more."""
        self.dropped = 0
        self._target = (LOOPBACK, target_port)
        self._sockets = set()
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Close every open connection, and refuse new ones until `mend`."""
        self.is_refusing = True
        self._close(*self._sockets)

    def mend(self):
        """End every disturbance."""
        self.is_refusing = self.is_frozen = False
        self.stall_after = self.drop_answer_after = None

    def close(self):
        """Stop for good."""
        self.mend()
        self._close(self._listener, *self._sockets)

    def _accept(self):
        with suppress(OSError):  # the relay was closed
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError):
            if self.is_refusing:
                self.refused += 1
                near.recv(_PIECE_BYTES)  # so that the client sees an end of file, and no reset
                return
            with socket.create_connection(self._target) as far:
                for each in (near, far):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.add(each)
                request = _Request(self)
                answers = (far, near, request.may_answer)
                thread = threading.Thread(target=self._copy, args=answers, daemon=True)
                thread.start()
                self._copy(near, far, request.may_send)
                thread.join()

    def _copy(self, source, sink, may_pass):
        with suppress(OSError):
            while (piece := source.recv(_PIECE_BYTES)) and may_pass(piece):
                while self.is_frozen:
                    time.sleep(0.05)
                sink.sendall(piece)
        self._close(source, sink)

    def _close(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class _Request:
    """The bytes that one connection has sent since its last answer."""

    def __init__(self, relay):
        self._relay, self._size = relay, 0

    def may_send(self, piece):
        self._size += len(piece)
        if self._exceeds(self._relay.stall_after):
            self._relay.stalled += 1
            while self._exceeds(self._relay.stall_after):
                time.sleep(0.05)
        return True

    def may_answer(self, _piece):
        is_dropped = self._exceeds(self._relay.drop_answer_after)
        self._relay.dropped += is_dropped
        self._size = 0
        return not is_dropped

    def _exceeds(self, limit):
        return limit is not None and self._size >= limit
