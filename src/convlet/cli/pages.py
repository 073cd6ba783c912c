"""The commands that serve a page until Ctrl-C."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import convlet as cl
from convlet.cli.results import ModelPath, Threads
from convlet.training.progress import say

if TYPE_CHECKING:
    from flask import Flask

Port = Annotated[
    int, Parameter(help="The port on this machine; by default, any free one.", show_default=False)
]
Browser = Annotated[bool, Parameter(help="Open the page in a browser, where there is one.")]


def watch(runs: list[Path], /, *, port: Port = 0, browser: Browser = True) -> None:
    """Show the training progress of running or finished runs on one page.

    Parameters
    ----------
    runs
        Run folders, or saved models.
    """
    from convlet.view.watch import Watch

    _serve(Watch(runs).app, port, browser)


def explore(model: ModelPath, /, *, port: Port = 0, browser: Browser = True, threads: Threads = None) -> None:
    """Draw or drop a picture on a page, and see a model's scores, heat map and feature maps."""
    from convlet.view.explore import Explorer

    _serve(Explorer(cl.load(model, threads=threads), model.name).app, port, browser)


def _serve(app: "Flask", port: int, browser: bool) -> None:
    from convlet.view.server import serving
    from convlet.view.surroundings import has_browser, open_in_browser

    with suppress(KeyboardInterrupt), serving(app, port) as address:
        print(address, flush=True)
        say("Serving that page to this machine only. Ctrl-C ends it.")
        if browser and has_browser():
            open_in_browser(address)
        while True:
            time.sleep(3600)
