"""The classic methods by name: importance sampling, cross-entropy and splitting, with checkers."""
