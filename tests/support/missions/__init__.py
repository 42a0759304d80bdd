"""Helpers for tests of missions and recordings."""
