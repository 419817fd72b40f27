"""`sweeper ui` opens the MLflow UI on a sweep."""

import os
import sys
import webbrowser
from argparse import Namespace

from sweeper.cli.output import Outcome, say
from sweeper.store.folder import find_sweep
from sweeper.tracking.ui import serving


def ui_command(arguments: Namespace) -> Outcome:
    """Print and open the link to a sweep's runs. If a server had to be started for that, serve until Ctrl-C."""
    folder = find_sweep(arguments.sweep, arguments.out)
    try:
        with serving(folder, arguments.port, arguments.cell) as (link, server):
            say(f"MLflow: {link}")
            if arguments.cell is None:
                say('Press "Override saved view" there, or MLflow drops the columns on Back and on a reload.')
            if server:
                say("Ctrl-C stops the server.")
            if _is_at_a_desktop():
                webbrowser.open(link)
            status = server.wait() if server else 0
    except KeyboardInterrupt:
        return 0, None
    return status, {"url": link}


def _is_at_a_desktop() -> bool:
    """Tell whether a person runs this command on a machine that can show a browser's window."""
    has_display = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_display and sys.stdout.isatty()
