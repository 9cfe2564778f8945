"""How often a model writes a phrase, a pattern or a passage, found by looking ahead for it.

``observables`` holds what users name. Each builds one of the ``automata``, which read characters;
``places`` and ``token_automaton`` lift that to a model's tokens. ``search`` follows plain samples
and, from each of their prefixes, runs a ``lookahead`` along the automaton: a ``frontier`` of
weighted branches, made in ``branching`` and thinned as ``allocation`` says. ``probability`` and
``ngrams`` turn the searches into results.
"""
