"""Mean hitting times and stationary probabilities, with no regeneration point.

Plain runs show how long the chain takes to forget its start (``mixing``). The weighted ensemble
then runs several times that long (``steady``), and ``readings`` takes the rate from its later part.
"""
