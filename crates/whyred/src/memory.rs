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

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn keep_returning() {}
