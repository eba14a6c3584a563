"""On PYTHONPATH, it stops every Python process from using the network, and notes each attempt."""

import os
import sys
from pathlib import Path


def _refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        with Path(os.environ["SDKILN_TEST_NETWORK_LOG"]).open("a") as log:
            log.write(f"{event} {arguments}\n")
        raise OSError("this test has no network")


sys.addaudithook(_refuse_network)
