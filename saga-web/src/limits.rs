//! The limits of the HTTP server. A request past one is refused with the limit named.

use std::time::Duration;

/// The most bytes in a request's body.
pub const MAX_BODY_BYTES: usize = 256 * 1024;

/// The most bytes in a request's first line and headers.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;

/// The most bytes in an `Idempotency-Key`.
pub const MAX_KEY_BYTES: usize = 255;

/// The most open connections. Further clients wait in the listen queue.
pub const MAX_CONNECTIONS: usize = 10_000;

/// The most requests that wait for a saga's end at once.
pub const MAX_WAITING_REQUESTS: usize = 2_000;

/// The most memory for requests, from their first byte until their answer is sent. Each counts as
/// [`REQUEST_OVERHEAD_BYTES`] and [`REQUEST_COPIES`] times its size.
pub const MAX_REQUEST_MEMORY: usize = 64 * 1024 * 1024;

/// What a request takes whatever its size: its connection's buffers, its headers and its task.
pub const REQUEST_OVERHEAD_BYTES: usize = 24 * 1024;

/// A body is in memory as a route's value, as a command and as an answer.
pub const REQUEST_COPIES: usize = 3;

/// The longest that `Prefer: wait` holds a request. A longer wish is cut to this.
pub const MAX_WAIT: Duration = Duration::from_secs(60);

/// The rows in a page, unless the request says otherwise.
pub const DEFAULT_PAGE: u32 = 50;

/// The most rows in a page.
pub const MAX_PAGE: u32 = 200;

/// How long a client may take to send a request's head or its body, or to take an answer. An
/// idle connection is closed after the same time.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes the place of [`CLIENT_TIMEOUT`] for a request while over half of [`MAX_REQUEST_MEMORY`]
/// is in use, so that slow clients cannot keep it from the others.
pub const BUSY_CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a request's own queries may take together.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a request waits for its command to commit.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
