//! fleet.yaml as checked types.
