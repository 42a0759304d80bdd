//! Starts, watches, logs and stops a fleet's processes.
