//! The error of a command to the fleet. Its status is also the program's exit status.

use fleet_config::ConfigError;
use fleet_ipc::command::Refusal;
use fleet_mcp::{Delivery, Failure};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Status {
    /// The reader of stdout has closed it, as `head` does.
    BrokenPipe = 0,
    Failed = 1,
    Usage = 2,
    Unknown = 3,
}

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

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Status::Usage, message)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::usage(error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(message) => Self::usage(message),
            Refusal::Failed(message) => Self::failed(message),
            Refusal::Unknown(message) => Self::new(Status::Unknown, message),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(
            if failure.delivery == Delivery::Unknown { Status::Unknown } else { Status::Failed },
            failure.to_string(),
        )
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error.to_string())
    }
}
