//! Accepts connections and serves HTTP/1.1 on them, within the limits.

mod admission;
mod budget;
mod connection;
mod exchange;
#[cfg(test)]
mod tests;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::budget::Budget;
use crate::limits::MAX_CONNECTIONS;

/// Room for thousands of clients that connect at once. The kernel may allow less.
const BACKLOG: u32 = 8_192;

/// Files that clients cannot use up, so that PostgreSQL and Kafka can always be reached.
const RESERVED_FILES: u64 = 512;

/// What all connections share.
struct Server {
    router: Box<dyn Fn() -> Router + Send + Sync>,
    budget: Arc<Budget>,
    stopping: CancellationToken,
}

/// Binds `address`, for [`serve`](crate::serve).
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Answers each request with the router of the moment. After `stopping`, it closes the listener
/// and returns when the requests under way are answered.
pub(crate) async fn serve(
    listener: TcpListener,
    router: impl Fn() -> Router + Send + Sync + 'static,
    stopping: CancellationToken,
) {
    let seats = Arc::new(Semaphore::new(connection_limit()));
    let connections = TaskTracker::new();
    let server = Arc::new(Server {
        router: Box::new(router),
        budget: Arc::default(),
        stopping: stopping.clone(),
    });
    let accept = async {
        while let Ok(seat) = seats.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let server = server.clone();
                    connections.spawn(async move {
                        connection::serve(stream, server).await;
                        drop(seat);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    stopping.run_until_cancelled(accept).await;
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Raises the limit on open files, which often starts at 1,024, and says how many clients fit.
fn connection_limit() -> usize {
    let wanted = MAX_CONNECTIONS as u64 + RESERVED_FILES;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return MAX_CONNECTIONS;
    };
    let raised = wanted.min(hard).max(soft);
    let files = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    (files - RESERVED_FILES.min(files / 2)).min(MAX_CONNECTIONS as u64) as usize
}
