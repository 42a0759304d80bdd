//! A new robot's folder.

use std::io;
use std::path::Path;

use fleet_config::Name;

/// Stands for the robot's name in a template.
const PLACEHOLDER: &str = "myrobot";

pub struct Project(Name);

impl Project {
    pub fn named(name: String) -> Result<Self, String> {
        let name = Name::try_from(name)?;
        if !name.as_str().starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(format!(
                "\"{name}\" cannot name a project; start with a letter, as in \"robot-{name}\""
            ));
        }
        Ok(Self(name))
    }

    pub fn name(&self) -> &str {
        self.0.as_str()
    }

    pub fn folder(&self) -> &Path {
        Path::new(self.name())
    }

    pub fn put(&self, path: &str, text: &str) -> io::Result<()> {
        let path = self.folder().join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(self.folder()))?;
        std::fs::write(path, text)
    }

    /// Writes a template's files, given by their paths in the project.
    pub fn fill_in(&self, template: &[(&str, &str)]) -> io::Result<()> {
        template.iter().try_for_each(|(path, text)| self.put(path, &text.replace(PLACEHOLDER, self.name())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_suit_both_fleet_and_cargo() {
        assert!(Project::named("my-arm_2".into()).is_ok());
        for name in ["", "2arm", "_arm", "../arm", "fleet", "a b"] {
            assert!(Project::named(name.into()).is_err(), "{name}");
        }
    }
}
