// A call makes many small allocations, which cost the system's allocator a tenth of the proxy's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fleet_proxy::main()
}
