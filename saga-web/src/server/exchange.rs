//! Lends a socket to hyper for one request and its answer, and takes it back.

use std::{
    convert::Infallible,
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
};

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{Server, admission, budget::Reservation};
use crate::limits::MAX_HEAD_BYTES;

/// hyper doubles its buffer whenever a read fills its first 8 KiB, so no read does.
const READ_BYTES: usize = 8 * 1024 - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Parsing,
    /// The request is with its route, or its response is still being made.
    Working,
    /// hyper has the whole response, and the client has yet to take it.
    Sending,
    Sent,
}

#[derive(Default)]
struct State {
    stage: Stage,
    is_last: bool,
    reservation: Option<Reservation>,
}

/// How far the exchange has come, as the service, the response's body and the socket tell it.
#[derive(Clone, Default)]
struct Progress(Arc<Mutex<State>>);

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advance(&self, from: Stage, to: Stage) {
        let mut state = self.state();
        if state.stage == from {
            state.stage = to;
        }
    }
}

/// Lives as long as a response's body, which hyper drops once it has taken all of it.
struct Responding(Progress);

impl Drop for Responding {
    fn drop(&mut self) {
        self.0.advance(Stage::Working, Stage::Sending);
    }
}

/// Answers the request that starts with `unread`, and any that the client has sent right behind
/// it. Gives the bytes that were read past those, or `None` if the connection is to be closed.
pub(super) async fn run(stream: &mut TcpStream, unread: Bytes, server: &Server) -> Option<Bytes> {
    let progress = Progress::default();
    let service = service_fn(|request: Request<Incoming>| {
        progress.state().stage = Stage::Working;
        let responding = Responding(progress.clone());
        Box::pin(async move {
            let answer = admission::answer(server, request.map(Body::new)).await;
            let mut state = responding.0.state();
            (state.reservation, state.is_last) = (answer.reservation, answer.is_last);
            drop(state);
            // Unlike the other adapters of a body, this one keeps its length known.
            let keep_until_dropped = move |error| {
                let _ = &responding;
                error
            };
            Ok::<_, Infallible>(answer.response.map(|body| body.map_err(keep_until_dropped)))
        })
    });
    let socket = Socket {
        unread,
        stream,
        progress: &progress,
    };
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service);

    // Drives hyper until the stage changes. There is no next stage once it has ended.
    let mut leave = |stage: Stage, context: &mut Context<'_>| {
        if let Poll::Ready(result) = connection.poll_without_shutdown(context) {
            if let Err(error) = result {
                tracing::debug!(%error, "a connection ended early");
            }
            return Poll::Ready(None);
        }
        match progress.state().stage {
            next if next == stage => Poll::Pending,
            next => Poll::Ready(Some(next)),
        }
    };
    let mut stage = Stage::Parsing;
    while stage != Stage::Sent {
        let next = poll_fn(|context| leave(stage, context));
        stage = match stage {
            Stage::Working => next.await?,
            _ => server.budget.wait_for_client(next).await??,
        };
    }
    if progress.state().is_last {
        return None;
    }
    // This copies, since either part would keep a whole buffer alive.
    let parts = connection.into_parts();
    Some(
        [parts.read_buf, parts.io.into_inner().unread]
            .concat()
            .into(),
    )
}

/// A stream with some bytes put back in front of it.
struct Socket<'a> {
    unread: Bytes,
    stream: &'a mut TcpStream,
    progress: &'a Progress,
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let most = buffer.remaining().min(READ_BYTES);
        if self.unread.is_empty() {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(most));
            ready!(Pin::new(&mut *self.stream).poll_read(context, &mut part))?;
            let bytes = part.filled().len();
            buffer.advance(bytes);
        } else {
            let bytes = most.min(self.unread.len());
            buffer.put_slice(&self.unread.split_to(bytes));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // hyper answers a request that it cannot parse by itself, perhaps right after another.
        self.progress.advance(Stage::Sent, Stage::Sending);
        Pin::new(&mut *self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only when it has written all that it holds.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.progress.advance(Stage::Sending, Stage::Sent);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(context)
    }
}
