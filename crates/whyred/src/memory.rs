//! Gives freed memory back to the system.

/// glibc keeps what each thread has freed, which would double the peak of a long ingestion, and leave a daemon there.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library has no such call")]
pub(crate) fn keep_returning() {
    // SAFETY: this is glibc's signature, and any thread may call it at any time.
    unsafe extern "C" {
        safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(1));
            malloc_trim(0);
        }
    });
}

/// Makes each large buffer go back to the system when it is freed. By default glibc learns to keep such buffers for the
/// thread that had them, and a daemon's many threads would add half again to its peak.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library has no such call")]
pub(crate) fn return_large_buffers_at_once() {
    use std::ffi::c_int;
    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;
    // SAFETY: this is glibc's signature, and it takes the allocator's lock.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn keep_returning() {}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn return_large_buffers_at_once() {}
