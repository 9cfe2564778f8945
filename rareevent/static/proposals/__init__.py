"""Families of proposals that are fitted to the findings, and the one rule that chooses among them.

``families`` lists them. Gaussians and ``tilts`` are fitted to a ``cloud`` of weighted hits, whole
or after ``clustering``. ``half_spaces`` lie beyond design points. ``cut_sets`` and ``sequential``
see inputs as ``parts`` that fail. ``choice`` mixes them by their variance on held-out draws.
"""
