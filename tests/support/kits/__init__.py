"""Drivers for the tests of the kits and of `fleet verify`."""
