"""Families of proposals that are fitted to the hits, and the choice among them."""
