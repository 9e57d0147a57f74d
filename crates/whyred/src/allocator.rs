//! Makes jemalloc the allocator, so that freed memory goes back to the system.

/// glibc's allocator keeps what each thread has freed, so an idle daemon would stay at its peak. jemalloc returns freed
/// memory from a background thread.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from this symbol, and then from the variable `MALLOC_CONF`. By default it keeps freed memory
/// for ten seconds in four arenas per core, which raises the peak of an ingestion by a third. It also keeps
/// unused address space mapped, which counts against `ulimit -d`.
#[expect(unsafe_code, reason = "jemalloc looks for a C string under this name")]
#[unsafe(export_name = "malloc_conf")]
static OPTIONS: &[u8; 42] = b"narenas:2,dirty_decay_ms:200,retain:false\0";
