//! Just enough of an HTTP/1.1 client, since the load shares its cores with what it measures.

use std::{io::ErrorKind, net::SocketAddr, ops::Range, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use httparse::Status;
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use url::{Position, Url};

const MAX_RESPONSE: usize = 4 << 20;
const WAIT: &str = "Prefer: wait=10\r\n";

#[derive(Clone)]
pub struct Endpoint {
    /// Tried in turn: `localhost` has two.
    pub addresses: Rc<[SocketAddr]>,
    base_path: Rc<str>,
    headers: Rc<str>,
}

impl Endpoint {
    pub fn new(url: &Url, token: Option<&str>) -> Result<Self> {
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        ensure!(
            url.scheme() == "http",
            "the URL of {authority} must start with http://"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "use --token, not credentials in a URL"
        );
        let mut headers = format!("Host: {authority}\r\n");
        if let Some(token) = token.map(str::trim) {
            ensure!(
                !token.contains(char::is_control),
                "the token has a control character"
            );
            headers += &format!("Authorization: Bearer {token}\r\n");
        }
        Ok(Self {
            addresses: url
                .socket_addrs(|| None)
                .with_context(|| format!("cannot resolve {authority}"))?
                .into(),
            base_path: url.path().trim_end_matches('/').into(),
            headers: headers.into(),
        })
    }

    pub fn connection(&self) -> Connection {
        Connection {
            endpoint: self.clone(),
            stream: None,
            buffer: Vec::with_capacity(4096),
        }
    }
}

/// A request that is rendered once, and can be sent to any endpoint.
pub struct Request {
    method: &'static str,
    path: String,
    /// The last headers and the body.
    tail: String,
}

impl Request {
    pub fn get(path: String) -> Self {
        Self {
            method: "GET ",
            path,
            tail: "\r\n".into(),
        }
    }

    /// A POST that asks to be answered when its saga has ended.
    pub fn post(path: String, body: &str) -> Self {
        let length = body.len();
        let tail = format!(
            "{WAIT}Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        Self {
            method: "POST ",
            path,
            tail,
        }
    }

    /// The same request, to be answered at once.
    pub fn without_waiting(self) -> Self {
        let tail = self.tail.trim_start_matches(WAIT).into();
        Self { tail, ..self }
    }
}

/// One keep-alive connection, opened again if the server closes it between requests.
pub struct Connection {
    endpoint: Endpoint,
    stream: Option<TcpStream>,
    buffer: Vec<u8>,
}

impl Connection {
    pub async fn open(&mut self) -> Result<()> {
        let quiet = |stream: &TcpStream| {
            stream
                .try_read(&mut [0])
                .is_err_and(|e| e.kind() == ErrorKind::WouldBlock)
        };
        if !self.stream.as_ref().is_some_and(quiet) {
            let addresses = &*self.endpoint.addresses;
            let stream = TcpStream::connect(addresses)
                .await
                .with_context(|| format!("cannot connect to {addresses:?}"))?;
            stream.set_nodelay(true)?;
            self.stream = Some(stream);
        }
        Ok(())
    }

    /// Sends the request, and returns the body of a 2xx answer.
    pub async fn send(&mut self, request: &Request) -> Result<&[u8]> {
        let what = || format!("{}{}", request.method, request.path);
        let response = self.exchange(request).await.with_context(what)?;
        let body = &self.buffer[response.body];
        if !(200..300).contains(&response.status) {
            bail!(
                "{} answered {}: {:.300}",
                what(),
                response.status,
                String::from_utf8_lossy(body).escape_debug().to_string()
            );
        }
        Ok(body)
    }

    /// Sends the request, and returns the status of the answer, whatever it is.
    pub async fn status(&mut self, request: &Request) -> Result<u16> {
        Ok(self.exchange(request).await?.status)
    }

    pub async fn json<'a, T: Deserialize<'a>>(&'a mut self, request: &Request) -> Result<T> {
        serde_json::from_slice(self.send(request).await?)
            .with_context(|| format!("{}{} broke the contract", request.method, request.path))
    }

    async fn exchange(&mut self, request: &Request) -> Result<Response> {
        self.open().await?;
        // Out of `self` until the answer is whole, so that a failed exchange never leaves half of one behind.
        let mut stream = self.stream.take().context("not connected")?;
        let Endpoint {
            base_path, headers, ..
        } = &self.endpoint;
        self.buffer.clear();
        for part in [
            request.method,
            base_path,
            &request.path,
            " HTTP/1.1\r\n",
            headers,
            &request.tail,
        ] {
            self.buffer.extend_from_slice(part.as_bytes());
        }
        stream.write_all(&self.buffer).await?;
        self.buffer.clear();
        loop {
            ensure!(
                stream.read_buf(&mut self.buffer).await? > 0,
                "the server closed the connection"
            );
            ensure!(
                self.buffer.len() <= MAX_RESPONSE,
                "the answer is over {MAX_RESPONSE} bytes"
            );
            if let Some(response) = parse(&mut self.buffer)? {
                self.stream = response.keep_alive.then_some(stream);
                return Ok(response);
            }
        }
    }
}

struct Response {
    status: u16,
    body: Range<usize>,
    keep_alive: bool,
}

/// `None` until the response is whole. Then a chunked body is joined in place.
fn parse(bytes: &mut [u8]) -> Result<Option<Response>> {
    let mut headers = [httparse::EMPTY_HEADER; 48];
    let mut head = httparse::Response::new(&mut headers);
    let Status::Complete(start) = head.parse(bytes)? else {
        return Ok(None);
    };
    let header = |name: &str| {
        head.headers
            .iter()
            .find(|h| h.name.eq_ignore_ascii_case(name))
            .map(|h| h.value)
    };
    let status = head.code.context("no status")?;
    let keep_alive = head.version == Some(1)
        && !header("connection").is_some_and(|v| v.eq_ignore_ascii_case(b"close"));
    let length = if header("transfer-encoding").is_some() {
        join_chunks(&mut bytes[start..])?
    } else if status == 204 {
        Some(0)
    } else {
        let length = header("content-length")
            .context("the answer has no Content-Length and is not chunked")?;
        Some(str::from_utf8(length)?.parse()?).filter(|&length| length <= bytes.len() - start)
    };
    Ok(length.map(|length| Response {
        status,
        body: start..start + length,
        keep_alive,
    }))
}

fn join_chunks(bytes: &mut [u8]) -> Result<Option<usize>> {
    let (mut chunks, mut at) = (Vec::new(), 0);
    loop {
        let Some(rest) = bytes.get(at..) else {
            return Ok(None);
        };
        let Ok(size) = httparse::parse_chunk_size(rest) else {
            bail!("bad chunk size")
        };
        let Status::Complete((skip, size)) = size else {
            return Ok(None);
        };
        ensure!(
            size <= MAX_RESPONSE as u64,
            "a chunk is over {MAX_RESPONSE} bytes"
        );
        if size == 0 {
            if rest.ends_with(b"\r\n\r\n") {
                break;
            }
            return Ok(None);
        }
        let chunk = at + skip..at + skip + size as usize;
        at = chunk.end + 2;
        chunks.push(chunk);
    }
    let mut length = 0;
    for chunk in chunks {
        bytes.copy_within(chunk.clone(), length);
        length += chunk.len();
    }
    Ok(Some(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_read_only_when_whole() {
        for (text, keep_alive) in [
            (
                "HTTP/1.1 201 Created\r\ncontent-length: 5\r\n\r\nhello",
                true,
            ),
            (
                "HTTP/1.1 201 \r\nContent-Length: 5\r\nConnection: Close\r\n\r\nhello",
                false,
            ),
            (
                "HTTP/1.1 201 \r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
                true,
            ),
        ] {
            let mut bytes = text.as_bytes().to_vec();
            for cut in 0..bytes.len() {
                assert!(
                    parse(&mut bytes[..cut]).unwrap().is_none(),
                    "{:?}",
                    &text[..cut]
                );
            }
            let response = parse(&mut bytes).unwrap().unwrap();
            assert_eq!((response.status, response.keep_alive), (201, keep_alive));
            assert_eq!(&bytes[response.body], b"hello");
        }
    }

    #[test]
    fn a_token_cannot_add_a_header() {
        let url = "http://127.0.0.1:8081".parse().unwrap();
        assert!(Endpoint::new(&url, Some("a\r\nX: y")).is_err());
        assert!(
            Endpoint::new(&url, Some("a\n"))
                .unwrap()
                .headers
                .ends_with("Bearer a\r\n")
        );
    }
}
