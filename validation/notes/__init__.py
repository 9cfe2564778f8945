"""Each theorem of importance sampling and splitting, checked against its closed form."""
