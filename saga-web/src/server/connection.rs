//! One connection's life. Between requests, and while a head trickles in, it has no buffers.
//!
//! hyper keeps from 16 to over 100 KiB for as long as it has a connection, which thousands of idle
//! clients would multiply. So it gets the socket only for the length of an [exchange].

use std::{future::poll_fn, mem::MaybeUninit, pin::Pin, sync::Arc, task::Poll};

use axum::body::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};

use super::{Server, budget::Priority, exchange};
use crate::{
    limits::{CLIENT_TIMEOUT, MAX_HEAD_BYTES},
    request::body::DISCARDED_BYTES,
};

/// Most requests arrive whole in one read of this size.
const READ_BYTES: usize = 16 * 1024;

pub(super) async fn serve(mut stream: TcpStream, server: Arc<Server>) {
    // These fail only if the client is gone already, which the first read shows.
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(CLIENT_TIMEOUT));

    // A token of its own spares each request the lock that all connections would share.
    let stopping = server.stopping.child_token();
    let (mut unread, mut idle_until) = (Bytes::new(), Instant::now() + CLIENT_TIMEOUT);
    loop {
        if unread.is_empty() {
            let first = timeout_at(idle_until, read(&mut stream, Bytes::copy_from_slice));
            unread = tokio::select! {
                biased;
                first = first => match first {
                    Ok(Some(first)) => first,
                    _ => return,
                },
                () = stopping.cancelled() => return,
            };
        }
        // Some clients send blank lines between requests, which must not count as a head's end.
        let blank = unread.iter().take_while(|byte| b"\r\n".contains(byte));
        unread = unread.slice(blank.count()..);
        if unread.is_empty() {
            continue;
        }
        // These futures are boxed so that an idle connection's task does not have their size.
        if !is_answerable(&unread, 0) {
            let head = Box::pin(finish_head(&mut stream, unread, &server));
            match stopping.run_until_cancelled(head).await.flatten() {
                Some(head) => unread = head,
                None => return,
            }
        }
        match Box::pin(exchange::run(&mut stream, unread, &server)).await {
            Some(rest) => (unread, idle_until) = (rest, Instant::now() + CLIENT_TIMEOUT),
            None => break,
        }
    }
    Box::pin(stopping.run_until_cancelled(timeout(CLIENT_TIMEOUT, linger(&mut stream)))).await;
}

/// Gives the next bytes to `take`. There are none once the client has gone.
async fn read<T>(stream: &mut TcpStream, mut take: impl FnMut(&[u8]) -> T) -> Option<T> {
    poll_fn(|context| {
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        let result = std::task::ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
        let has_bytes = result.is_ok() && !buffer.filled().is_empty();
        Poll::Ready(has_bytes.then(|| take(buffer.filled())))
    })
    .await
}

/// Reads on until the head is whole, unless the client is too slow or there is no memory for it.
async fn finish_head(stream: &mut TcpStream, start: Bytes, server: &Server) -> Option<Bytes> {
    let (mut head, mut reservation) = (Vec::from(start), server.budget.reservation());
    let finish = async {
        let mut searched = head.len();
        while reservation.grow_to(head.capacity(), Priority::of_size(head.len())) {
            read(stream, |bytes| head.extend_from_slice(bytes)).await?;
            if is_answerable(&head, searched) {
                return Some(());
            }
            searched = head.len();
        }
        None
    };
    server.budget.wait_for_client(finish).await??;
    Some(head.into())
}

/// Whether hyper can answer these bytes without more, given that the first `searched` of them were
/// not enough. It can if they hold a head, or too much for one, or are plainly no HTTP, like the
/// start of a TLS handshake.
fn is_answerable(bytes: &[u8], searched: usize) -> bool {
    // Only new bytes are searched, or a head that is sent byte by byte would take square time.
    let mut places = searched.saturating_sub(2)..bytes.len();
    let ends_head = |at| matches!(bytes[at..], [b'\n', b'\n', ..] | [b'\n', b'\r', b'\n', ..]);
    let is_binary = |byte: &u8| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace();
    places.any(ends_head) || bytes.len() >= MAX_HEAD_BYTES || bytes.first().is_some_and(is_binary)
}

/// Drops what the client still sends. Closing now would reset it before it has read its answer.
async fn linger(stream: &mut TcpStream) -> Option<()> {
    stream.shutdown().await.ok()?;
    let mut dropped = 0;
    while dropped < DISCARDED_BYTES {
        dropped += read(stream, <[u8]>::len).await?;
    }
    Some(())
}
