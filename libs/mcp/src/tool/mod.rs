//! Tool definitions and arguments, in the forms that real clients and models take and send.
//!
//! A strict client refuses a whole list for one odd tool, and a model's API refuses a whole request.

mod arguments;
mod definition;
mod name;
mod own_schema;
mod pattern;
mod portable;
mod schema;

pub use arguments::coerce;
pub use definition::mend;
pub use name::{fit_name, may_be_fitted, rename_mentions};
pub use own_schema::tidy_schema;
pub use portable::portable_schema;
pub use schema::referred;
