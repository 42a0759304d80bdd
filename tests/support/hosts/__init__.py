"""A hub and its hosts, the networks between them, and the faults that they must survive."""
