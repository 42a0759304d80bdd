//! A robot's crate.

use std::io;

use include_dir::Dir;

use super::project::Project;

/// Each crate's place in the workspace, its manifest and its sources.
static VENDORED: [(&str, &(&str, Dir)); 2] =
    [("robot-servers/kit", &fleet_kit::SOURCES), ("libs/lifeline", &fleet_lifeline::SOURCES)];
const WORKSPACE: &str = include_str!("../../Cargo.toml");
/// Starts the crate on the versions that the kit was tested with. Cargo drops the entries it has no use for.
const LOCK_FILE: &str = include_str!("../../Cargo.lock");

pub fn write(project: &Project) -> io::Result<()> {
    project.fill_in(&fleet_kit::TEMPLATE)?;
    project.put("Cargo.lock", LOCK_FILE)?;
    project.put("vendor/Cargo.toml", &vendor_workspace())?;
    for (place, (manifest, sources)) in VENDORED {
        project.put(&format!("vendor/{place}/Cargo.toml"), manifest)?;
        let source_folder = project.folder().join("vendor").join(place).join("src");
        std::fs::create_dir(&source_folder)?;
        sources.extract(source_folder)?;
    }
    Ok(())
}

pub fn next_steps(name: &str) -> String {
    format!(
        "Wrote the crate {name}. Test and build it:

  (cd {name} && cargo test && cargo build)

Add it under `robots:` in fleet.yaml:

  {name}:
    {{command: ./{name}/target/debug/{name}-mcp, args: [--simulate]}}"
    )
}

/// The tables of fleet's workspace that the vendored manifests inherit from.
fn vendor_workspace() -> String {
    let members: Vec<_> = VENDORED.iter().map(|(place, ..)| place).collect();
    let inherited = WORKSPACE.split("\n[").filter(|table| table.starts_with("workspace."));
    let head = format!("[workspace]\nresolver = \"3\"\nmembers = {members:?}\n");
    inherited.fold(head, |text, table| text + "\n[" + table)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_tool_takes_under_100_lines_of_code() {
        let sources = fleet_kit::TEMPLATE.iter().filter(|(path, _)| path.ends_with(".rs"));
        let code = sources.filter_map(|(_, text)| text.split("#[tokio::test]").next()).flat_map(str::lines);
        assert!(code.filter(|line| !line.is_empty()).count() < 100);
    }
}
