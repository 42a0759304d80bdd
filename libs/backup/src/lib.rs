//! A backup is a gzipped tar file. It holds `backup.json`, the state folder under `state/`, and each site map as
//! `maps/ROBOT.db`.

mod restore;
mod write;

use std::path::{Path, PathBuf};

use fleet_config::{Config, Member};

pub use restore::Restoration;
pub use write::write;

const MANIFEST: &str = "backup.json";
const FORMAT: &str = "fleet-backup";
const VERSION: i64 = 1;

/// The name in the archive and the file of each map that a `site-mcp` of this fleet serves.
fn maps(config: &Config) -> Vec<(PathBuf, PathBuf)> {
    let named =
        |member: &Member| Some((Path::new("maps").join(format!("{}.db", member.name)), map_of(member)?));
    config.robots().filter(|member| member.launch.program.ends_with("site-mcp")).filter_map(named).collect()
}

fn map_of(Member { launch, .. }: &Member) -> Option<PathBuf> {
    let after_flag = launch.args.iter().skip_while(|word| *word != "--db").nth(1).map(String::as_str);
    let given = after_flag.or_else(|| launch.args.iter().find_map(|word| word.strip_prefix("--db=")));
    let default = || {
        let variable = |name| launch.env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")))?;
        let is_example = launch.args.iter().any(|word| word == "--example");
        Some(data.join("fleet").join(if is_example { "example-site.db" } else { "site.db" }))
    };
    given.map(|path| launch.cwd.join(path)).or_else(default)
}

/// The regular files below a folder, by their paths from it.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = PathBuf::from(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(files_in(&entry.path())?.iter().map(|file| name.join(file)));
        } else if entry.path().is_file() {
            files.push(name);
        }
    }
    files.sort();
    Ok(files)
}

fn is_database(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "db" || extension == "sqlite")
}
