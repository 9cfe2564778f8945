"""Calling the user's score: an ``evaluator`` checks one batch, a ``simulator`` runs them all."""
