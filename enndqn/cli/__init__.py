"""The command line. Each command is imported only when it runs, so that help is instant."""

import gc
import io
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from enndqn.cli import usage
from enndqn.errors import UserError, suggest
from enndqn.runtime.console import quieten


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console may have no γ.
        sys.stdout.reconfigure(errors="replace")
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(usage.OVERVIEW)
        elif command not in usage.COMMANDS:
            hint = suggest(command, usage.COMMANDS)
            raise UserError(f"Unknown command {command}.{hint} See --help.")
        elif {"-h", "--help"} & set(rest):
            print(usage.COMMANDS[command])
        else:
            command_of(command)(rest)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def command_of(name: str) -> Callable[[list[str]], None]:
    # The `enndqn` script, unlike `python -m`, does not look for modules in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module = f"enndqn.cli.{name}"
    if module not in sys.modules:
        gc.disable()  # Imports make a million lasting objects, and collecting them finds nothing.
        import_module(module)
        gc.freeze()
        gc.enable()
    quieten()
    return sys.modules[module].main
