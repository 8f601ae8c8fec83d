"""Finds the app, adapts it to ASGI 3, and says what is wrong when it cannot."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

ASGIApp = Callable[[Any, Any, Any], Awaitable[None]]

_USUAL_NAMES = ("app", "application", "api", "create_app")


class AppLoadError(Exception):
    """The app cannot be served. `str()` is the whole message; `__cause__` is what it raised."""


def _refusal(problem: str, remedy: str) -> AppLoadError:
    return AppLoadError(f"{problem}\n  help: {remedy}")


def _failure(action: str, error: BaseException) -> AppLoadError:
    """Shows an error in the user's code, with none of our frames."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    shown = "".join(traceback.format_exception(type(error), error, frames))
    return AppLoadError(f"{action} failed\n{shown.rstrip()}")


def search_in(directory: str, *, first: bool) -> None:
    """Makes the modules in `directory` importable."""
    directory = os.path.abspath(directory)
    if first and sys.path[:1] != [directory]:
        sys.path.insert(0, directory)
    elif directory not in sys.path:
        sys.path.append(directory)


def name_for_other_processes(target: str) -> str:
    """`__main__:app` by the script's own name, since a worker has another `__main__`."""
    module, _, attribute = target.partition(":")
    main = sys.modules["__main__"]
    if module != "__main__" or not hasattr(main, "__file__"):
        return target
    name = main.__spec__.name if main.__spec__ else inspect.getmodulename(main.__file__ or "")
    return f"{name}:{attribute}"


def import_object(target: str, setting: str) -> Any:
    """The object that `module:attribute` names. `setting` is where the name was given."""
    name, _, attribute = (part.strip() for part in target.partition(":"))
    if not name or name.startswith(".") or "/" in name or "\\" in name:
        raise _not_a_module(name, attribute, setting)
    try:
        # Unlike importlib.import_module, this keeps the import machinery out of tracebacks.
        __import__(name)
    except (Exception, SystemExit) as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        if absent is None or not f"{name}.".startswith(f"{absent}."):
            raise _failure(f"importing {name!r}", error) from error
        if name.endswith(".py"):
            raise _not_a_module(name, attribute, setting) from error
        raise _no_module(name, absent, attribute, setting) from error

    found: Any = sys.modules[name]
    if not attribute:
        likely = _likely_attribute(found, "app") or "app"
        raise _refusal(f"{setting} {target!r} names no attribute", f"did you mean {name}:{likely}?")
    if attribute.endswith(")"):
        factory = attribute.partition("(")[0]
        raise _refusal(f"{setting} {target!r} is a call", f"use --factory {name}:{factory}")
    parts = attribute.split(".")
    for index, part in enumerate(parts):
        try:
            found = getattr(found, part)
        except AttributeError as error:
            raise _no_attribute(name, parts[:index], found, part) from error
        except (Exception, SystemExit) as error:
            raise _failure(f"getting {target!r}", error) from error
    return found


def _not_a_module(path: str, attribute: str, setting: str) -> AppLoadError:
    directory, file = os.path.split(path.replace("\\", "/").removesuffix(".py").rstrip("/"))
    target = f"{file.strip('.') or 'main'}:{attribute or 'app'}"
    parts = [part for part in directory.split("/") if part != "."] if directory else []
    if all(part.isidentifier() for part in parts):
        remedy = ".".join([*parts, target])
    else:
        remedy = f"--app-dir {directory} {target}"
    problem = f"{setting} must be module:attribute, and {path!r} is a path, not a module's name"
    return _refusal(problem, f"use {remedy}")


def _no_module(name: str, absent: str, attribute: str, setting: str) -> AppLoadError:
    import pkgutil

    parent, _, leaf = absent.rpartition(".")
    if parent and not hasattr(sys.modules.get(parent), "__path__"):
        problem = f"there is no module {name!r}, since {parent!r} is not a package"
        problem += f" but {getattr(sys.modules.get(parent), '__file__', 'built in')}"
        return _refusal(problem, f"a colon goes before the attribute, as in {parent}:{leaf}")
    searched = sys.modules[parent].__path__ if parent else sys.path
    places = list(dict.fromkeys(os.path.abspath(p) for p in searched if os.path.isdir(p or ".")))
    problem = "\n    ".join([f"there is no module {absent!r} ({setting}); looked in:", *places])
    if near := _nearest(leaf, [module.name for module in pkgutil.iter_modules(places[:1])]):
        meant = absent.removesuffix(leaf) + near + name.removeprefix(absent)
        return _refusal(problem, f"did you mean {meant}:{attribute or 'app'}?")
    if not (parent or os.path.exists(sys.path[0] or ".") or sys.path[0].endswith(".zip")):
        return _refusal(problem, f"{sys.path[0]} does not exist; check --app-dir")
    if not parent and any(map(os.path.exists, [f"src/{leaf}", f"src/{leaf}.py"])):
        return _refusal(problem, "it is under src; add --app-dir src")
    return _refusal(problem, "run from the directory that holds it, or name that with --app-dir")


def _no_attribute(module: str, path: list[str], owner: Any, wanted: str) -> AppLoadError:
    file = getattr(sys.modules[module], "__file__", None)
    subject = f"{module}:{'.'.join(path)}" if path else f"module {module!r}"
    problem = f"{subject} has no attribute {wanted!r}" + (f" ({file})" if file else "")
    if likely := _likely_attribute(owner, wanted):
        return _refusal(problem, f"did you mean {module}:{'.'.join([*path, likely])}?")
    return _refusal(problem, 'define it at the top level, not under `if __name__ == "__main__"`')


def _likely_attribute(owner: Any, wanted: str) -> str | None:
    members: dict[str, Any] = dict(getattr(owner, "__dict__", {}))
    names = [name for name, value in members.items() if callable(value) and name[0] != "_"]
    usual = (name for name in _USUAL_NAMES if name in names)
    apps = (name for name in names if _is_async(members[name]) and _takes(members[name], 3))
    return _nearest(wanted, names) or next(usual, None) or next(apps, None)


def _nearest(wanted: str, names: list[str]) -> str | None:
    import difflib

    by_lower_case = {name.lower(): name for name in names}
    matches = difflib.get_close_matches(wanted.lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def as_asgi3(app: Any, name: str, interface: str, *, factory: bool) -> ASGIApp:
    """Calls a factory, and wraps an ASGI 2 or WSGI app."""
    if callable(app) and (factory or (_takes(app, 0) and not _is_async(app))):
        app, name = _from_factory(app, name, declared=factory)
    if not callable(app):
        inner = _likely_attribute(app, "app")
        raise _refusal(
            f"{name} is of type {type(app).__name__}, which is no ASGI app",
            f"did you mean its attribute {inner!r}?"
            if inner
            else "an app takes (scope, receive, send)",
        )
    if interface == "auto":
        interface = _detect_interface(app, name)
    if interface == "wsgi":
        return _from_wsgi(app)
    if interface == "asgi2":

        async def from_asgi2(scope: Any, receive: Any, send: Any) -> None:
            scope["asgi"] = {**scope["asgi"], "version": "2.0"}
            await app(scope)(receive, send)

        return from_asgi2
    asgi3: ASGIApp = app
    return asgi3


def _from_factory(factory: Any, name: str, *, declared: bool) -> tuple[Any, str]:
    if _is_async(factory) or not _takes(factory, 0):
        raise _refusal(
            f"{name} is no factory, which is a plain function that needs no arguments",
            "leave out --factory if it is the app itself",
        )
    try:
        app = factory()
    except (Exception, SystemExit) as error:
        # A wrapper that takes *args looks like a factory until it is called.
        if isinstance(error, TypeError) and not declared and _takes(factory, 3):
            return factory, name
        raise _failure(f"calling the factory {name}", error) from error
    if not declared and callable(app):
        import logging

        logging.getLogger("uvicorn.error").warning("%s is a factory; say so with --factory", name)
    return app, f"the result of calling {name}"


def _detect_interface(app: Any, name: str) -> str:
    if _takes(app, 3):
        return "asgi3"
    if not _is_async(app) and _takes(app, 1):
        return "asgi2"
    if not _is_async(app) and _takes(app, 2):
        raise _refusal(
            f"{name} takes two arguments, so it is a WSGI app, not an ASGI one",
            "add --interface wsgi; or for Django, name the project's asgi module instead",
        )
    raise _refusal(
        f"{name} takes {inspect.signature(app)}, so it is no ASGI app",
        "an app takes (scope, receive, send)",
    )


def _from_wsgi(app: Any) -> ASGIApp:
    try:
        a2wsgi = __import__("a2wsgi")
    except ImportError as error:
        problem = "--interface wsgi needs the a2wsgi package"
        raise _refusal(problem, "pip install a2wsgi") from error
    adapted: ASGIApp = a2wsgi.WSGIMiddleware(app)
    return adapted


def _is_async(app: Any) -> bool:
    if inspect.isclass(app):
        return hasattr(app, "__await__")
    return inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(app.__call__)


def _takes(app: Any, count: int) -> bool:
    try:
        # A decorator may change the interface, so what it wraps is no guide.
        signature = inspect.signature(app, follow_wrapped=False)
    except (TypeError, ValueError):
        # Compiled code may have no signature; assume that it is an ASGI 3 app.
        return count == 3
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
