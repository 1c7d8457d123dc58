//! GET, and nothing else: no redirect is followed, no proxy is used and no reply is kept.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use toolahead_policy::config::HttpUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// How often a request in progress asks whether it is still wanted.
const PATIENCE: Duration = Duration::from_millis(50);
/// More of a reply than this is not read.
const REPLY_LIMIT: usize = 16 << 20;
/// The length of `HTTP/1.1 200`.
const STATUS_LENGTH: usize = 12;
/// What may not stand in a request line, besides all that is not ASCII.
const UNSAFE: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'\\').add(b'`');

/// How much of a reply to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Status,
    /// A streaming server may stop rendering when its client leaves.
    End,
}

pub fn connect(url: &HttpUrl) -> io::Result<TcpStream> {
    let addresses: Vec<SocketAddr> = match url.host.as_str() {
        // A server told to listen on `localhost` may have chosen either.
        "localhost" | "127.0.0.1" => {
            vec![(Ipv4Addr::LOCALHOST, url.port).into(), (Ipv6Addr::LOCALHOST, url.port).into()]
        }
        host => (host.trim_matches(['[', ']']), url.port).to_socket_addrs()?.collect(),
    };
    let mut streams = addresses
        .iter()
        .filter_map(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT).ok());
    // The kernel may pick the very port as our own, and connect us to ourselves.
    let stream = streams.find(|stream| stream.local_addr().ok() != stream.peer_addr().ok());
    stream.ok_or_else(|| ErrorKind::ConnectionRefused.into())
}

/// A GET in progress. Dropping it hangs up.
pub struct Get {
    stream: TcpStream,
    head: Vec<u8>,
    total: usize,
    ended: bool,
}

impl Get {
    pub fn send(url: &HttpUrl) -> io::Result<Self> {
        let mut stream = connect(url)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(CONNECT_TIMEOUT))?;
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {}:{}\r\nUser-Agent: toolahead/{}\r\n\
             Accept: text/html,*/*\r\nConnection: close\r\n\r\n",
            utf8_percent_encode(&url.target, UNSAFE),
            url.host,
            url.port,
            toolahead_model::VERSION,
        );
        stream.write_all(request.as_bytes())?;
        Ok(Self { stream, head: Vec::new(), total: 0, ended: false })
    }

    /// Reads the reply for at most `limit`, and while it is `wanted`.
    pub fn read(&mut self, limit: Duration, until: Until, mut wanted: impl FnMut() -> bool) {
        let deadline = Instant::now() + limit;
        let mut buffer = vec![0; 64 << 10];
        let enough = if until == Until::Status { STATUS_LENGTH } else { REPLY_LIMIT };
        while !self.ended && self.total < enough && Instant::now() < deadline && wanted() {
            match self.stream.read(&mut buffer).map_err(|cause| cause.kind()) {
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => self.ended = true,
                Ok(length) => {
                    self.head.extend(buffer[..length].iter().take(STATUS_LENGTH - self.head.len()));
                    self.total += length;
                }
            }
        }
    }

    /// Whether the server has yet to say anything.
    pub fn is_unanswered(&self) -> bool {
        self.total == 0 && !self.ended
    }

    pub fn status(&self) -> Option<u16> {
        str::from_utf8(&self.head).ok()?.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok()
    }
}
