//! The file of `call --output`. It is replaced only by a whole result.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::error::Error;

pub struct Output<'a> {
    path: &'a Path,
    /// `None` for a device or a pipe, such as /dev/stdout.
    draft: Option<NamedTempFile>,
}

impl<'a> Output<'a> {
    pub fn prepare(path: &'a Path) -> Result<Self, Error> {
        let cannot = |why: &dyn std::fmt::Display| {
            Error::usage(format!(
                "cannot write {}: {why}; nothing was called, so name another file",
                path.display()
            ))
        };
        if path.is_dir() {
            return Err(cannot(&"it is a folder"));
        }
        let is_special = path.symlink_metadata().is_ok_and(|file| !file.is_file());
        let draft = || {
            let folder = std::path::absolute(path)?.with_file_name("");
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)
        };
        Ok(Self {
            path,
            draft: (!is_special).then(draft).transpose().map_err(|error| cannot(&error.kind()))?,
        })
    }

    /// Saves the first picture, sound or file of the result, or else its text. Gives what to say of that.
    pub fn save(self, result: &Value) -> Result<String, Error> {
        let mut blocks = result["content"].as_array().into_iter().flatten();
        let bytes =
            match blocks.find_map(|block| block["data"].as_str().or(block["resource"]["blob"].as_str())) {
                Some(data) => BASE64_STANDARD
                    .decode(data)
                    .map_err(|_| Error::failed("the robot's data is not base64; --json shows it"))?,
                None => format!("{}\n", super::readable(result)).into_bytes(),
            };
        let written = match self.draft {
            Some(mut draft) => {
                draft.write_all(&bytes).and_then(|()| Ok(draft.persist(self.path).map(drop)?))
            }
            None => std::fs::write(self.path, &bytes),
        };
        written.map_err(|error| {
            Error::failed(format!(
                "the call succeeded, but {} cannot be written: {error}",
                self.path.display()
            ))
        })?;
        Ok(format!("saved {} bytes in {}", bytes.len(), self.path.display()))
    }
}
