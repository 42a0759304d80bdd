//! How one process is started: program, arguments, folder and its whole environment.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::deserializer::parse_flag;
use crate::file::{ProcessKeys, Restart};
use crate::forms::Words;
use crate::variables::{SECRETS, Variables};

/// Carries a remote robot's headers to `fleet connect` as a JSON object; arguments would show in `ps`.
pub const REMOTE_HEADERS_VARIABLE: &str = "FLEET_CONNECT_HEADERS";

const BASE_VARIABLES: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "FLEET_LOG",
];
const BASE_PREFIXES: [&str; 2] = ["LC_", "XDG_"];
/// Left out of `inherit_env: true`, as it would let a child send systemd notifications as fleet.
const SYSTEMD_SOCKET: &str = "NOTIFY_SOCKET";

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Launch {
    /// An absolute path, or a bare name that [`Launch::locate`] looks for.
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub restart: Restart,
    pub stop_timeout: Duration,
}

impl Launch {
    pub(crate) fn new(keys: ProcessKeys, folder: &Path, variables: &Variables) -> Self {
        let resolve = |path: &str| resolve(path, folder, variables);
        let Words { words, line } = keys.command;
        let path_with_spaces = line.filter(|line| resolve(line).is_file());
        let mut words = path_with_spaces.map_or(words, |path| vec![path]).into_iter().chain(keys.args.words);
        let program = words.next().unwrap_or_default();
        Self {
            program: if program.contains('/') { resolve(&program) } else { program.into() },
            args: words.collect(),
            env: environment(keys.inherit_env.0.unwrap_or_default(), keys.env.0, variables),
            cwd: resolve(keys.cwd.as_deref().unwrap_or(".")),
            restart: keys.restart.unwrap_or_default(),
            stop_timeout: keys.stop_timeout.map_or(Duration::from_secs(20), |time| time.0),
        }
    }

    /// A command with only the variables that every child gets.
    pub fn bare(words: Vec<String>, folder: &Path) -> Self {
        let keys = ProcessKeys { command: Words { words, line: None }, ..ProcessKeys::default() };
        Self::new(keys, folder, &Variables::of_this_process())
    }

    /// It has only the variables of `env`.
    pub fn command(&self) -> Result<std::process::Command, String> {
        let mut command = std::process::Command::new(self.locate()?);
        command.args(&self.args).current_dir(&self.cwd).env_clear().envs(&self.env);
        Ok(command)
    }

    /// The executable to run now, or why there is none and what to do.
    pub fn locate(&self) -> Result<PathBuf, String> {
        let cannot = |why: &str| format!("cannot start {:?}: {why}", self.program);
        if !self.cwd.is_dir() {
            return Err(cannot(&format!(
                "its folder {:?} does not exist; create it, or correct cwd",
                self.cwd
            )));
        }
        if self.program.is_absolute() {
            return match self.program.is_file() {
                true if is_executable(&self.program) => Ok(self.program.clone()),
                true => {
                    Err(cannot("it is not executable; run chmod +x on it, or name its interpreter first"))
                }
                false => Err(cannot("no such file; correct the path in fleet.yaml")),
            };
        }
        let path = self.env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str);
        let folders = executables_folder().into_iter().chain(std::env::split_paths(path));
        let mut candidates = folders.map(|folder| self.cwd.join(folder).join(&self.program));
        candidates.find(|candidate| is_executable(candidate)).ok_or_else(|| {
            if self.cwd.join(&self.program).is_file() {
                cannot(&format!(
                    "not found on PATH ({path:.2000}); for the file in this folder write ./{}",
                    self.program.display()
                ))
            } else {
                cannot(&format!(
                    "not found beside fleet or on PATH ({path:.2000}); install it, or give its full path in fleet.yaml"
                ))
            }
        })
    }
}

pub(crate) fn resolve(path: &str, folder: &Path, variables: &Variables) -> PathBuf {
    match (path.strip_prefix("~/").or((path == "~").then_some("")), variables.get("HOME")) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ => folder.join(path).components().collect(),
    }
}

/// The folder that holds `fleet`, and so the executables that were installed with it.
pub fn executables_folder() -> Option<PathBuf> {
    std::env::current_exe().ok()?.parent().map(Path::to_owned)
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn environment(
    inherited: Vec<String>,
    own: Vec<(String, Option<String>)>,
    variables: &Variables,
) -> BTreeMap<String, String> {
    let inherits_all = matches!(&inherited[..], [only] if parse_flag(only) == Some(true));
    let is_passed = |name: &String| {
        BASE_VARIABLES.contains(&name.as_str())
            || BASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || inherited.contains(name)
            || (inherits_all && !SECRETS.contains(&name.as_str()) && name != SYSTEMD_SOCKET)
    };
    let passed = variables.iter().filter(|(name, _)| is_passed(name));
    let own = own.into_iter().filter_map(|(name, value)| {
        let value = value.or_else(|| variables.get(&name).map(str::to_owned))?;
        Some((name, value))
    });
    passed
        .map(|(name, value)| (name.clone(), value.clone()))
        .chain([("PYTHONUNBUFFERED".to_owned(), "1".to_owned())])
        .chain(own)
        .collect()
}
