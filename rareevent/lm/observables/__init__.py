"""What is measured on a completion, and the potentials that guess it from a prefix."""
