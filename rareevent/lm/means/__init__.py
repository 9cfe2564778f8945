"""The mean of an observable: completions become independent ``terms``, and those a ``result``."""
