"""The template process: a fresh interpreter from which fork servers are forked. See `isolation`.

It runs as `python -m sweeper.execution.template SOCKET`, and ends when the other end of that socket is closed.
"""

import os
import signal
import socket
import sys
from functools import partial

from sweeper.execution import children


def main() -> None:
    """Fork a fork server for each pair of descriptors, a lifeline and a log file, that arrives on the socket."""
    from sweeper.execution import fork_server, process

    process.versions()  # cached here for every trial
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended servers leave no zombies
    requests = socket.socket(fileno=int(sys.argv[1]))
    while True:
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not descriptors:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            children.run_and_exit(partial(fork_server.serve, *descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    # A process that a trial spawns with `multiprocessing` runs its parent's main module, this one, under that name.
    children.use_parents_code()
