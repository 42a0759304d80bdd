//! The error of a command: its exit status and its message. It is a type of this crate, and not the local client's, so
//! that the errors of the chain and of the agent SDK can convert to it.

use fleet_client::local::{self, Status};

#[derive(Debug)]
pub struct Error {
    pub status: Status,
    /// Empty if the cause has already been printed.
    pub message: String,
}

impl Error {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Status::Failed, message)
    }

    pub fn unwritable(path: &std::path::Path, error: &std::io::Error) -> Self {
        Self::failed(format!(
            "cannot write {}: {}; choose a folder that you can write to",
            path.display(),
            error.kind()
        ))
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Status::Usage, message)
    }
}

macro_rules! as_the_local_client_does {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Error {
            fn from(error: $kind) -> Self {
                let local::Error { status, message } = error.into();
                Self { status, message }
            }
        }
    )*};
}

as_the_local_client_does!(
    local::Error,
    fleet_config::ConfigError,
    fleet_ipc::command::Refusal,
    fleet_mcp::Failure,
    std::io::Error
);
