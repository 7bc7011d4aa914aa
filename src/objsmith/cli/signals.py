"""The signals that stop a command. The server's client imports this, so it avoids `signal`, which is slow to load."""

import _signal  # type: ignore[import-not-found]

# Windows has no SIGHUP.
STOP_SIGNALS: list[int] = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(_signal, name)]
KILLED_BY = 128  # a shell's exit code is this plus a signal's number
