fn main() -> std::process::ExitCode {
    fleet_kit::main::<fleet_ros2::Ros2>()
}
