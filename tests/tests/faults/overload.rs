//! Far more clients, and far more bytes, than a service can take.

use anyhow::{Context, Result, ensure};
use e2e::Role::Order;
use e2e::{Basket, PATIENCE, Shop, eventually, runtime, until};
use futures_util::future::try_join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const MOST_MEGABYTES: u64 = 150;
const LARGEST_BODY: usize = 256 * 1024;
/// All but a few of the connections that a service accepts.
const CROWD: usize = 9_900;

/// The order service alone, so that no order ends and every waiting request waits its time out.
struct Besieged {
    shop: Shop,
    /// Two crowds at once would need more open files than a process may have.
    _alone: MutexGuard<'static, ()>,
}

impl Besieged {
    fn start() -> Result<Self> {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock();
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let files = most.min(2 * CROWD as u64);
        ensure!(files > 11_000, "this needs `ulimit -Hn` above 11000");
        setrlimit(Resource::RLIMIT_NOFILE, files, most)?;
        let mut shop = Shop::closed()?;
        shop.start(&[Order])?;
        Ok(Self { shop, _alone })
    }

    /// Opens connections one at a time, so that no listen queue overflows.
    fn connect(&self, clients: usize) -> Result<Vec<TcpStream>> {
        let address = self.shop[Order].address();
        let connect = |_| Ok(runtime().block_on(TcpStream::connect(&address))?);
        (0..clients).map(connect).collect()
    }

    /// Requires that the service stayed within its memory, and takes orders again.
    fn ensure_unharmed(mut self) -> Result<()> {
        let order = Basket::unknown().order(1, "1.00");
        eventually("room for an order", || self.shop.place(&order))?;
        let peak = self.shop[Order].peak_megabytes()?;
        println!("the service took {peak} MB");
        ensure!(peak < MOST_MEGABYTES, "it took {peak} MB");
        self.shop[Order].ensure_sound()
    }
}

/// A request for an order of so many lines, with SKUs of this length.
fn order(lines: usize, sku_length: usize, headers: &str) -> String {
    let line = json!({ "sku": "é".repeat(sku_length / 2), "quantity": 1 });
    let body = json!({ "customer_id": "U", "amount": "1.00", "items": vec![line; lines] });
    let body = body.to_string();
    let length = body.len();
    assert!(length <= LARGEST_BODY);
    format!("POST /orders HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
}

/// Sends the request, and gives the answer's status.
async fn ask(stream: &mut TcpStream, request: &str) -> Result<u16> {
    stream.write_all(request.as_bytes()).await?;
    let (mut answer, mut head) = (BufReader::with_capacity(512, stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(answer.read_line(&mut head).await? > 0, "got only {head:?}");
    }
    let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let mut body = answer.take(length.context("no length")?.parse()?);
    tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
    let status = head[9..12].parse()?;
    ensure!(status != 503 || head.contains("retry-after"), "{head}");
    Ok(status)
}

/// All send the request at once. Gives how many were accepted, and requires that the rest were
/// refused as temporary.
fn rush(clients: &mut [TcpStream], request: &str) -> Result<usize> {
    let answers = try_join_all(clients.iter_mut().map(|stream| ask(stream, request)));
    let statuses =
        runtime().block_on(async { tokio::time::timeout(PATIENCE, answers).await })??;
    // On a busy machine, a client of this test can itself be too slow with its body.
    let odd = (statuses.iter()).find(|status| ![202, 408, 503].contains(status));
    ensure!(odd.is_none(), "got {odd:?}");
    Ok(statuses.iter().filter(|status| **status == 202).count())
}

fn withstands(clients: usize, request: &str) -> Result<()> {
    let service = Besieged::start()?;
    // The second round meets whatever the first has left in memory.
    for _ in 0..2 {
        // A debug build on a busy machine can be so far behind that it rightly refuses a whole rush.
        let mut rushes = (0..6).map(|_| rush(&mut service.connect(clients)?, request));
        let accepted = rushes.find(|accepted| !matches!(accepted, Ok(0)));
        accepted.context("every order was refused")??;
    }
    service.ensure_unharmed()
}

const WAIT: &str = "Prefer: wait=3\r\n";

#[test]
fn the_largest_orders() -> Result<()> {
    withstands(1_000, &order(1_000, 236, ""))
}

#[test]
fn the_largest_orders_with_a_wait() -> Result<()> {
    withstands(1_000, &order(1_000, 236, WAIT))
}

/// Short lines take the most memory for their size, once they are parsed.
#[test]
fn orders_of_many_short_lines_with_a_wait() -> Result<()> {
    withstands(2_000, &order(1_000, 2, WAIT))
}

#[test]
fn a_small_order_on_every_connection() -> Result<()> {
    withstands(CROWD, &order(1, 8, ""))
}

#[test]
fn a_waiting_order_on_every_connection() -> Result<()> {
    withstands(CROWD, &order(100, 64, WAIT))
}

#[test]
fn a_small_waiting_order_on_every_connection() -> Result<()> {
    withstands(CROWD, &order(1, 8, WAIT))
}

#[test]
fn a_thousand_clients_can_wait_for_orders_of_nine_kilobytes() -> Result<()> {
    let service = Besieged::start()?;
    let (shop, request) = (&service.shop, order(100, 64, "Prefer: wait=60\r\n"));
    let mut clients = service.connect(1_024)?;
    // They come in groups, since the service would refuse commands that it is far behind with.
    for (group, streams) in (1..).zip(clients.chunks_mut(64)) {
        for stream in streams {
            runtime().block_on(stream.write_all(request.as_bytes()))?;
        }
        until("the orders", 64 * group, || shop.db(Order).count("orders"))?;
    }
    service.ensure_unharmed()
}

#[test]
fn unfinished_heads_and_bodies_on_every_connection() -> Result<()> {
    let service = Besieged::start()?;
    let long_head = format!("POST /orders HTTP/1.1\r\nX: {}", "x".repeat(40_000));
    let long_body = order(1_000, 236, "");
    let starts = ["P", &long_head, &long_body[..100], &long_body[..40_000]];
    let mut clients = service.connect(CROWD)?;
    for (stream, start) in clients.iter_mut().zip(starts.iter().cycle()) {
        // The service may hang up on any of them.
        let _ = runtime().block_on(stream.write_all(start.as_bytes()));
    }
    let orders = &service.shop.orders;
    orders.get("/healthz").expect(200)?;
    service.ensure_unharmed()
}
