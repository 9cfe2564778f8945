"""Automata that find occurrences in a text, one character at a time. None knows of tokens.

``base`` has the interface, which ``phrases``, ``regex`` and ``edits`` implement. Two more wrap any
of those: ``AtLeast`` turns occurrences into an event, and ``copying`` follows a model that repeats
its prompt.
"""
