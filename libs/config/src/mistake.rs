//! What is wrong with a file, and where.

use std::fmt;
use std::path::{Path, PathBuf};

/// A fault in some text, before it is known which file the text came from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Mistake {
    line: Option<usize>,
    message: String,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self::new(message).or_at(line)
    }

    /// The innermost line is the most exact, so a line that is already known stays.
    pub fn or_at(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    /// Places a mistake in a value by the key that holds it.
    pub fn or_under(self, key: &str, line: usize) -> Self {
        match self.line {
            Some(_) => self,
            None => Self::at(line, format!("{}: {}", key.escape_debug(), self.message)),
        }
    }

    pub fn in_file(self, file: &Path) -> ConfigError {
        ConfigError { file: file.to_owned(), mistake: self }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Mistake {}

impl serde::de::Error for Mistake {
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

/// Names the file, the line where there is one, and the fix.
#[derive(Debug)]
pub struct ConfigError {
    file: PathBuf,
    mistake: Mistake,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mistake.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.mistake),
            None => write!(f, "{}: {}", self.file.display(), self.mistake),
        }
    }
}

impl std::error::Error for ConfigError {}

pub fn no_robot_named(name: &str, known: &[impl AsRef<str>]) -> String {
    format!("no robot is named {:?}; {}", format!("{name:.64}"), did_you_mean(name, known))
}

/// The next step after an unknown word: the nearest valid one if any is near, or else the choices.
pub fn did_you_mean(word: &str, valid: &[impl AsRef<str>]) -> String {
    const NEAR: f64 = 0.78;
    const MOST_LISTED: usize = 20;
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let valid = valid.iter().map(AsRef::as_ref);
    let scored = valid.clone().map(|choice| (strsim::jaro_winkler(&word, choice), choice));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "there are none".to_owned(),
        Some((score, nearest)) if score >= NEAR => format!("did you mean {nearest:?}?"),
        Some(_) => {
            let more = if valid.len() > MOST_LISTED { ", …" } else { "" };
            format!("choose from {}{more}", valid.take(MOST_LISTED).collect::<Vec<_>>().join(", "))
        }
    }
}
