"""A worker that fails as its first argument says, while a thread or a collective would keep its process alive."""

import os
import signal
import sys
import threading

from ftn_platform.errors import JobError, UserError
from ftn_platform.training import Workers, exiting_on_failure

workers = Workers(0)
with exiting_on_failure(workers):
    threading.Thread(target=threading.Event().wait).start()
    workers.largest(0)
    match sys.argv[1], workers.rank:
        case "all", _:
            raise JobError("It diverged.")
        case "mistake", 1:
            raise UserError("A wrong setting.")
        case "bug", 1:
            raise ZeroDivisionError("in a plug-in")
        case "killed", 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case "bug", 0:
            threading.Event().wait()  # As in a collective of NCCL's, which does not notice.
    workers.largest(0)
