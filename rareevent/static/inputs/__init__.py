"""The user's laws, copulas and data, which ``joint`` maps to and from standard normal space."""
