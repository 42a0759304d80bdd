fn main() -> std::process::ExitCode {
    fleet_proxy::main()
}
