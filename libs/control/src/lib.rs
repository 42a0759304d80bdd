//! What fleet's processes say to each other, and share.
