//! A robot's Python project.

use std::io;

use super::project::Project;

/// Pairs each path with the text of that file in a folder of the Python kit.
macro_rules! files {
    ($folder:literal: $($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../robot-servers/kit-python/", $folder, $path)))),+]
    };
}

const TEMPLATE: &[(&str, &str)] = files!("template/": "robot.py", "test_robot.py", "requirements.txt");
const BUILD_FILES: &[(&str, &str)] = files!("": "pyproject.toml", "README.md");
// Named one by one, since the folder may also hold Python's caches.
const PACKAGE: &[(&str, &str)] = files!(
    "fleet_kit/": "__init__.py", "adopted.py", "calls.py", "device.py", "failure.py", "forks.py", "guard.py",
    "lifeline.py", "lock.py", "logs.py", "manifest.py", "parameters.py", "process.py", "py.typed", "replacement.py", "robot.py", "runner.py", "sdk.py",
    "server.py", "state.py", "stdio.py", "tool.py",
);

pub fn write(project: &Project) -> io::Result<()> {
    project.fill_in(TEMPLATE)?;
    project.put(".gitignore", "/.venv\n__pycache__\n")?;
    for (folder, files) in [("vendor/fleet-kit", BUILD_FILES), ("vendor/fleet-kit/fleet_kit", PACKAGE)] {
        files.iter().try_for_each(|(path, text)| project.put(&format!("{folder}/{path}"), text))?;
    }
    Ok(())
}

pub fn next_steps(name: &str) -> String {
    format!(
        "Wrote the project {name}. Install and test it:

  (cd {name} && python3 -m venv .venv && .venv/bin/pip install -r requirements.txt && .venv/bin/pytest)

Add it under `robots:` in fleet.yaml:

  {name}:
    {{command: ./{name}/.venv/bin/python, args: [{name}/robot.py, --simulate]}}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_has_every_file_of_the_kit() {
        let folder =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/robot-servers/kit-python/fleet_kit"));
        let files = folder.unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
        let mut names: Vec<_> = files.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        assert_eq!(names, PACKAGE.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    }

    #[test]
    fn a_device_its_tools_a_simulator_and_a_test_take_under_60_lines() {
        let lines =
            TEMPLATE.iter().filter(|(path, _)| path.ends_with(".py")).flat_map(|(_, text)| text.lines());
        assert!(lines.count() < 60);
    }
}
