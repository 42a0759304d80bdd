fn main() -> std::process::ExitCode {
    fleet_kit::main::<fleet_fakerover::FakeRover>()
}
