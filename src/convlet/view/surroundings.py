"""Where this process can show something: a notebook, a desktop, or neither."""

import os
import sys


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def has_desktop() -> bool:
    """Whether to open windows. BROWSER=none says not to, and over SSH they would be on a far-off screen."""
    if os.environ.get("BROWSER") == "none":
        return False
    if any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")):
        return True
    return sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ


def has_browser() -> bool:
    """With no desktop, and none named by BROWSER, Python would start a text browser in the terminal."""
    return has_desktop() or os.environ.get("BROWSER", "none") not in ("", "none")


def open_in_browser(address: str) -> None:
    import threading
    import webbrowser

    # Some browser commands return only when the browser closes.
    threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
