"""Everything that is simulated to learn the guide, and enters no estimate.

``search`` finds the target by ``exploration``, looks for thin ``slices`` of the draws, and chooses
the stride. ``pilot`` then rehearses with ever better guides.
"""
