//! The server as a client with a bare socket sees it.

use std::net::SocketAddr;

use axum::{
    Router,
    body::{Body, Bytes},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::mpsc,
    task::JoinHandle,
    time::{Duration, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::limits::{
    BUSY_CLIENT_TIMEOUT, CLIENT_TIMEOUT, MAX_BODY_BYTES, MAX_HEAD_BYTES, MAX_REQUEST_MEMORY,
};

const LARGE_ANSWER: usize = 8 << 20;

struct Fixture {
    address: SocketAddr,
    /// Gets a message when a request has reached `/hold`, which answers after `release`.
    held: mpsc::UnboundedReceiver<()>,
    release: CancellationToken,
    stopping: CancellationToken,
    server: JoinHandle<()>,
}

impl Fixture {
    fn start() -> Self {
        let (release, stopping) = (CancellationToken::new(), CancellationToken::new());
        let ((arrived, held), released) = (mpsc::unbounded_channel(), release.clone());
        let hold = move || async move {
            arrived.send(()).unwrap();
            released.cancelled().await;
        };
        let trickle = || async {
            let parts = stream::iter(["a", "b"]).then(|part| async move {
                sleep(Duration::from_millis(20)).await;
                anyhow::Ok(part)
            });
            Body::from_stream(parts)
        };
        let router = Router::new()
            .route("/echo", post(|body: Bytes| async { body }))
            .route("/hold", post(hold))
            .route("/large", get(|| async { vec![b'x'; LARGE_ANSWER] }))
            .route("/trickle", get(trickle))
            .route("/healthz", get(|| async {}));
        let listener = super::listen(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            address: listener.local_addr().unwrap(),
            held,
            release,
            stopping: stopping.clone(),
            server: tokio::spawn(super::serve(listener, move || router.clone(), stopping)),
        }
    }

    async fn send(&self, request: &str) -> Client {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Client(BufReader::new(stream));
        client.send(request).await;
        client
    }

    /// Sends requests with bodies of this size to `/hold`, until one is refused. Gives those that
    /// are held, and the one that is not.
    async fn fill(&mut self, bytes: usize) -> (Vec<Client>, Client) {
        let (request, mut held) = (request("/hold", &"x".repeat(bytes)), Vec::new());
        loop {
            let mut client = self.send(&request).await;
            tokio::select! {
                _ = self.held.recv() => held.push(client),
                _ = client.0.fill_buf() => return (held, client),
            }
        }
    }
}

fn request(path: &str, body: &str) -> String {
    let length = body.len();
    format!("POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}")
}

struct Client(BufReader<TcpStream>);

impl Client {
    async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn read_through(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let read = self.0.read_line(&mut text).await.unwrap();
            assert!(read > 0, "the connection closed after {text:?}");
        }
        text
    }

    /// Requires this status, and gives the body.
    async fn expect(&mut self, status: u16) -> String {
        let head = self.read_through("\r\n\r\n").await;
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
        let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).await.unwrap();
        String::from_utf8(body).unwrap()
    }

    async fn echo(&mut self) {
        self.send(&request("/echo", "again")).await;
        assert_eq!(self.expect(200).await, "again");
    }

    /// Requires that the server closes with nothing more to say, before an idle client's time is up.
    async fn expect_end(&mut self) {
        let mut rest = String::new();
        let read = timeout(CLIENT_TIMEOUT * 2 / 3, self.0.read_to_string(&mut rest));
        read.await.expect("it is still open").unwrap();
        assert_eq!(rest, "");
    }
}

#[tokio::test]
async fn requests_are_answered_in_order_wherever_their_bytes_are_split() {
    let server = Fixture::start();
    let chunked = "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n";
    let bare_line_ends = "\r\nPOST /echo HTTP/1.1\nContent-Length: 1\n\nc";
    let requests = request("/echo", "a") + chunked + bare_line_ends;
    let mut client = server.send("").await;
    for split in 0..requests.len() {
        client.send(&requests[..split]).await;
        sleep(Duration::from_millis(1)).await;
        client.send(&requests[split..]).await;
        for body in ["a", "b", "c"] {
            assert_eq!(client.expect(200).await, body, "split at {split}");
        }
    }
}

#[tokio::test]
async fn large_streamed_and_empty_answers_arrive_whole_and_keep_the_connection() {
    let server = Fixture::start();
    let mut client = server.send("GET /large HTTP/1.1\r\n\r\n").await;
    client.send("GET /trickle HTTP/1.1\r\n\r\n").await;
    assert_eq!(client.expect(200).await.len(), LARGE_ANSWER);
    client.expect(200).await;
    let chunks = client.read_through("0\r\n\r\n").await;
    assert_eq!(chunks, "1\r\na\r\n1\r\nb\r\n0\r\n\r\n");
    client.send("HEAD /large HTTP/1.1\r\n\r\n").await;
    client.read_through("\r\n\r\n").await;
    let largest = "x".repeat(MAX_BODY_BYTES);
    client.send(&request("/echo", &largest)).await;
    assert!(client.expect(200).await == largest);
    client.echo().await;
}

#[tokio::test]
async fn a_client_that_asks_for_a_close_gets_one() {
    let server = Fixture::start();
    for head in ["HTTP/1.1\r\nConnection: close", "HTTP/1.0"] {
        let mut client = server.send(&format!("GET /healthz {head}\r\n\r\n")).await;
        assert!(client.read_through("\r\n\r\n").await.contains(" 200 "));
        client.expect_end().await;
    }
}

#[tokio::test]
async fn what_is_no_request_is_refused_at_once() {
    let server = Fixture::start();
    let endless = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(MAX_HEAD_BYTES));
    for (bytes, status) in [
        ("\x16\x03\x01", 400),
        ("hello\r\n\r\n", 400),
        (&endless, 431),
    ] {
        let mut client = server.send(bytes).await;
        client.expect(status).await;
        client.expect_end().await;
    }
}

#[tokio::test]
async fn a_refused_body_is_never_taken_for_a_request() {
    let server = Fixture::start();
    let inner = request("/echo", "inner");
    let too_large = inner.repeat(MAX_BODY_BYTES / inner.len() + 1);
    let mut client = server.send(&request("/echo", &too_large)).await;
    client.expect(413).await;
    client.echo().await;

    let endless = "POST /echo HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n";
    client.send(&format!("{endless}{too_large}")).await;
    client.expect(413).await;
    client.expect_end().await;

    let broken = format!("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{inner}");
    let mut client = server.send(&broken).await;
    client.expect(400).await;
    client.expect_end().await;
}

#[tokio::test]
async fn past_the_memory_limit_large_requests_get_503_and_small_ones_go_on() {
    let mut server = Fixture::start();
    let (held, mut refused) = server.fill(MAX_BODY_BYTES).await;
    assert!((32..MAX_REQUEST_MEMORY / MAX_BODY_BYTES).contains(&held.len()));
    assert!(refused.expect(503).await.contains("limit of 64 MiB"));
    refused.echo().await;

    // It has declared no length, so it is refused only once enough of it has come.
    let chunk = format!("{MAX_BODY_BYTES:x}\r\n{}\r\n", "x".repeat(MAX_BODY_BYTES));
    let chunked =
        format!("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}0\r\n\r\n");
    refused.send(&chunked).await;
    refused.expect(503).await;
    let asks = format!("Expect: 100-continue\r\nContent-Length: {MAX_BODY_BYTES}");
    let asks = format!("POST /echo HTTP/1.1\r\n{asks}\r\n\r\n");
    server.send(&asks).await.expect(503).await;

    let (small, mut refused) = server.fill(0).await;
    refused.expect(503).await;
    refused.send("GET /healthz HTTP/1.1\r\n\r\n").await;
    refused.expect(200).await;

    server.release.cancel();
    for mut client in held.into_iter().chain(small) {
        client.expect(200).await;
    }
    let mut client = server.send(&asks).await;
    client.expect(100).await;
    client.send(&"x".repeat(MAX_BODY_BYTES)).await;
    client.expect(200).await;
}

#[tokio::test]
async fn clients_that_hang_up_give_their_memory_back() {
    let mut server = Fixture::start();
    let (held, _) = server.fill(MAX_BODY_BYTES).await;
    let room = held.len();
    drop(held);
    let mut held = Vec::new();
    let refill = async {
        while held.len() < room {
            held.extend(server.fill(MAX_BODY_BYTES).await.0);
        }
    };
    timeout(2 * CLIENT_TIMEOUT, refill).await.unwrap();
}

#[tokio::test]
async fn a_body_that_is_only_declared_takes_no_memory() {
    let mut server = Fixture::start();
    let head = format!("POST /echo HTTP/1.1\r\nContent-Length: {MAX_BODY_BYTES}\r\n\r\n");
    let mut silent = Vec::new();
    for _ in 0..MAX_REQUEST_MEMORY / MAX_BODY_BYTES {
        silent.push(server.send(&head).await);
    }
    assert!(server.fill(MAX_BODY_BYTES).await.0.len() >= 32);
}

#[tokio::test]
async fn slow_clients_are_cut_off_early_while_memory_is_short_and_idle_ones_are_not() {
    let mut server = Fixture::start();
    let mut idle = server.send("").await;
    idle.echo().await;
    let whole = request("/echo", "body");
    let mut slow_head = server.send(&whole[..10]).await;
    let mut slow_body = server.send(&whole[..whole.len() - 1]).await;
    let _held = server.fill(MAX_BODY_BYTES).await;
    slow_head.expect_end().await;
    slow_body.expect(408).await;
    slow_body.expect_end().await;
    idle.echo().await;
}

#[tokio::test]
async fn a_slow_client_is_waited_for_while_there_is_memory() {
    let server = Fixture::start();
    let whole = request("/echo", "body");
    let (start, rest) = whole.split_at(whole.len() - 1);
    let mut client = server.send(start).await;
    sleep(BUSY_CLIENT_TIMEOUT * 3 / 2).await;
    client.send(rest).await;
    assert_eq!(client.expect(200).await, "body");
}

#[tokio::test]
async fn a_stop_closes_idle_connections_and_answers_the_requests_under_way() {
    let mut server = Fixture::start();
    let mut idle = server.send("").await;
    idle.echo().await;
    let mut unfinished = server.send("GET /hea").await;
    let mut working = server.send(&request("/hold", "")).await;
    server.held.recv().await;
    server.stopping.cancel();
    idle.expect_end().await;
    unfinished.expect_end().await;
    server.release.cancel();
    let head = working.read_through("\r\n\r\n").await;
    assert!(head.contains(" 200 ") && head.contains("connection: close"));
    working.expect_end().await;
    server.server.await.unwrap();
}
