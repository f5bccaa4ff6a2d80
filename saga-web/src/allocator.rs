//! jemalloc. Events are many small allocations that one thread makes and another frees, and it
//! does those for the least CPU.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads this, and then `MALLOC_CONF`. By default it keeps freed memory for 10 s, in four
/// arenas for each core, and in huge pages where the kernel offers them.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "jemalloc takes a C string by this name")]
#[unsafe(export_name = "malloc_conf")]
#[used]
static OPTIONS: &u8 =
    &c"narenas:1,dirty_decay_ms:500,tcache_max:8192,thp:never".to_bytes_with_nul()[0];
