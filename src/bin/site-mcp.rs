fn main() -> std::process::ExitCode {
    fleet_site::main()
}
