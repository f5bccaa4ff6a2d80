//! jemalloc. Events are many small allocations that one thread makes and another frees, and it
//! does those for the least CPU.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
