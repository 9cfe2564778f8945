"""Tail probabilities of any score of a completion, by islands of guided particles."""
