//! What every fleet robot shares.
