"""The `servery` command."""

import os
import sys

from servery import _native


def main() -> None:
    """Runs the command line, and exits with its status."""
    if os.getpid() == 1:
        from servery import _init

        _init.stay_as_init()
    invocation = _native.interpret(["servery", *sys.argv[1:]])
    if isinstance(invocation, int):
        sys.exit(invocation)
    verb, settings = invocation
    if verb == "serve" and settings.supervised:
        from servery import _supervisor

        sys.exit(_supervisor.supervise(settings, is_command=True))

    from servery import _process
    from servery._config import Config
    from servery._server import Server

    server = Server(Config.from_settings(settings))
    sys.exit(_process.run(server, is_command=True, is_check=verb == "check"))


if __name__ == "__main__":
    main()
