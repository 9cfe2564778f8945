"""How likely is this? Rare-event probabilities with error bars that are right.

Start with ``probability`` for a random vector, ``hitting_probability`` for a Markov chain, and
``rareevent.lm`` for a language model.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rareevent import lm as lm
    from rareevent import plot as plot
    from rareevent._api import *  # noqa: F403
else:
    # SciPy and Numba take a second to load, which `rareevent --help` should not pay.
    def __getattr__(name: str) -> Any:
        if name in ("lm", "plot"):
            return import_module(f"rareevent.{name}")
        api = import_module("rareevent._api")
        if name in ("__all__", "__version__") or name in api.__all__:
            return getattr(api, name)
        raise AttributeError(f"module 'rareevent' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return import_module("rareevent._api").__all__
