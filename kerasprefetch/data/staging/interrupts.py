"""Noticing Ctrl-C while the main thread is inside TensorFlow, where Python cannot raise it."""

import atexit
import contextlib
import functools
import signal
import socket
import threading
import time

_last_seen = 0.0


@functools.cache
def _wakeup_pair() -> tuple[socket.socket, socket.socket]:
    # Windows takes only a socket as the wake-up descriptor.
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(False)
        atexit.register(end.close)
    atexit.register(signal.set_wakeup_fd, -1)
    return pair


def watch() -> None:
    """Has Python report signals to `last_seen`, unless it reports them to an event loop."""
    if threading.current_thread() is not threading.main_thread():
        return
    ours = _wakeup_pair()[1].fileno()
    previous = signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
    if previous not in (-1, ours):
        signal.set_wakeup_fd(previous, warn_on_full_buffer=False)


def last_seen() -> float:
    """The `time.monotonic` at which a call last found a Ctrl-C that raises `KeyboardInterrupt`."""
    global _last_seen
    with contextlib.suppress(OSError):
        signals = _wakeup_pair()[0].recv(1 << 16)
        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if raises and signal.SIGINT in signals:
            _last_seen = time.monotonic()
    return _last_seen
