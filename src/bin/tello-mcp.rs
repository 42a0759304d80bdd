fn main() -> std::process::ExitCode {
    fleet_kit::main::<fleet_tello::Tello>()
}
