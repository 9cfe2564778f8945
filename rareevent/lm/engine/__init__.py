"""Drawing tokens: a ``model`` is a network under a ``law``, and ``decoding`` is the one loop."""
