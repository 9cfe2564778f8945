"""The green-list watermark: its lists, its z-score and how often it is detected."""
