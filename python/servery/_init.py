"""Being process 1 of a container, which inherits every orphan."""

import contextlib
import os
import signal


def stay_as_init() -> None:
    """Forks, and returns in the child. The parent passes signals on and reaps until that ends.

    A server that reaped by itself could not tell orphans from the app's own subprocesses, and
    would take their exit statuses.
    """
    numbers = signal.valid_signals()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    if (child := os.fork()) == 0:
        # In a group of its own, or a Ctrl-C would reach it twice: directly, and through us.
        os.setpgid(0, 0)
        with contextlib.suppress(OSError):
            os.tcsetpgrp(0, os.getpid())
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        if (number := signal.sigwait(numbers)) != signal.SIGCHLD:
            os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                os._exit(status if status >= 0 else 128 - status)
