"""Keeps an export's engines loaded, and draws with them on demand."""

import time
import traceback
from typing import NoReturn

from ..protocol.drawing import ORDER_NAME, STOP_NAME, PictureOrder, StayLoaded
from ..protocol.events import Reporter
from ..protocol.findings import KilnError
from ..protocol.records import read_record
from ..protocol.sharing import when_free
from .engines import Engines
from .generate import draw_order

_POLL_SECONDS = 0.05


class _StoppedError(Exception):
    pass


def stay_loaded(request: StayLoaded, reporter: Reporter) -> NoReturn:
    engines, order_file = Engines(request.export, request.backends), request.inbox / ORDER_NAME

    def progress(fraction: float, label: str) -> None:
        if (request.inbox / STOP_NAME).exists():
            raise _StoppedError
        reporter.progress(fraction, label)

    while True:
        while not order_file.exists():
            time.sleep(_POLL_SECONDS)
        order = read_record(PictureOrder, order_file)
        when_free(order_file.unlink)
        try:
            reporter.send("drawn", drawn=draw_order(engines, order, progress, reporter.finding))
        except _StoppedError:
            reporter.send("stopped")
        except KilnError as error:
            traceback.print_exc()
            reporter.finding(error.finding)
