"""The check that an optional extra is installed."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ImportError(
            f"rareevent.{extra} needs {' and '.join(missing)}. Install the '{extra}' extra:"
            f' pip install ".[{extra}]" in the rareevent checkout.'
        )
