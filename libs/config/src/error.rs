//! Errors that say what is wrong with a file, where, and how to fix it.

use std::fmt;
use std::path::{Path, PathBuf};

/// An error in some text. [`ParseError::in_file`] adds the path of the file that the text came from.
#[derive(Debug, Clone, PartialEq)]
pub struct ParseError {
    pub line: Option<usize>,
    message: String,
}

impl ParseError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self::new(message).or_at_line(line)
    }

    pub fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// Sets the line unless one is already set: the innermost caller knows it best.
    pub fn or_at_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    /// Gives an error that has no line yet the name and line of the key whose value caused it.
    pub fn or_at_key(self, key: &str, line: usize) -> Self {
        match self.line {
            Some(_) => self,
            None => Self::at(line, format!("{}: {}", key.escape_debug(), self.message)),
        }
    }

    pub fn in_file(self, file: &Path) -> ConfigError {
        ConfigError { file: file.to_owned(), error: self }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ParseError {}

impl serde::de::Error for ParseError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key \"{key}\" is missing; add it"))
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key {key:?}; {}", did_you_mean(key, valid)))
    }

    fn unknown_variant(word: &str, valid: &'static [&'static str]) -> Self {
        Self::new(format!("{word:?} is not a choice here; {}", did_you_mean(word, valid)))
    }
}

/// An error in a configuration file, shown as `FILE:LINE: message`, or without the line if unknown.
#[derive(Debug)]
pub struct ConfigError {
    file: PathBuf,
    error: ParseError,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.error.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.error),
            None => write!(f, "{}: {}", self.file.display(), self.error),
        }
    }
}

impl std::error::Error for ConfigError {}

pub fn no_robot_named(name: &str, known: &[impl AsRef<str>]) -> String {
    format!("no robot is named {:?}; {}", format!("{name:.64}"), did_you_mean(name, known))
}

/// A hint for an unknown word: the most similar valid word, or the list of choices if none is similar.
pub fn did_you_mean(word: &str, valid: &[impl AsRef<str>]) -> String {
    const MIN_SIMILARITY: f64 = 0.78;
    const MAX_LISTED: usize = 20;
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let valid = valid.iter().map(AsRef::as_ref);
    let scored = valid.clone().map(|choice| (strsim::jaro_winkler(&word, choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "there are none".to_owned(),
        Some((score, nearest)) if score >= MIN_SIMILARITY => format!("did you mean {nearest:?}?"),
        Some(_) => {
            let more = if valid.len() > MAX_LISTED { ", …" } else { "" };
            format!("choose from {}{more}", valid.take(MAX_LISTED).collect::<Vec<_>>().join(", "))
        }
    }
}
