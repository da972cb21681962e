"""Hydra only accepts plugins from this namespace. Every Hydra app imports it, so it stays light."""
