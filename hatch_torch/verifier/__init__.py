"""The checks behind `verify-torch`. They examine an environment and never change it."""
