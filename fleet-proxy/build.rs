//! Cargo does not otherwise notice a change of the embedded console.

fn main() {
    println!("cargo::rerun-if-changed=console");
}
