//! Running under a limit on the process's address space.
//!
//! Wasmtime reserves over 4 GiB of addresses for each instance, which spares its code every bounds check. Few
//! limits leave room for that, so under any limit an instance takes only what it uses, and the code has the checks.

const GUARD_BYTES: u64 = 64 << 10;
/// A memory that grows by more than this is moved.
const ROOM_TO_GROW_BYTES: u64 = 8 << 20;

/// The compiler's process inherits the limit, and so makes code for the same layout.
pub(super) fn fit_to_limit(config: &mut wasmtime::Config) {
    if limit_bytes().is_some() {
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(ROOM_TO_GROW_BYTES)
            .memory_guard_size(GUARD_BYTES);
    }
}

/// Gives the cause and the next step, if the error is that the system would map no more memory.
pub(super) fn explain_failure(error: &wasmtime::Error) -> Option<String> {
    // Wasmtime has no type for this error.
    if !error.chain().any(|cause| cause.to_string().starts_with("mmap failed")) {
        return None;
    }
    let next_step = match limit_bytes() {
        Some(limit) => format!(
            "its address space is limited to {} MiB, so raise `ulimit -v` or systemd's `LimitAS`",
            limit >> 20
        ),
        None => "free some, or check `vm.overcommit_memory` and `vm.max_map_count`".into(),
    };
    Some(format!("the host cannot get memory for a policy ({}); {next_step}", super::summary(error)))
}

fn limit_bytes() -> Option<u64> {
    #[cfg(any(target_os = "linux", target_os = "macos", target_os = "freebsd"))]
    return rlimit::Resource::AS.get_soft().ok().filter(|&limit| limit != rlimit::INFINITY);
    #[cfg(not(any(target_os = "linux", target_os = "macos", target_os = "freebsd")))]
    None
}
