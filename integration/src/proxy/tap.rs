//! Reads a copy of a streamed response on a thread of its own, so that no fault or delay in the
//! parsing can reach the stream.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use bytes::{Buf, Bytes};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use toolahead_model::reads::{Response, Streamed};

use super::extract::{Extractor, Found};
use super::{Observer, Proxy};

/// How many chunks the parser may fall behind before it is given up.
const BACKLOG: usize = 1024;

/// What a request says of its response.
pub(super) struct Exchange {
    number: u64,
    began: Instant,
    session: String,
    subagent: String,
}

impl Exchange {
    pub(super) fn new(number: u64, headers: &HeaderMap) -> Self {
        let first = |names: [&str; 2]| names.into_iter().find_map(|name| text(headers, name));
        let session = first(["x-claude-code-session-id", "session-id"]).unwrap_or_default();
        let subagent = first(["x-claude-code-agent-id", "thread-id"]).unwrap_or_default();
        Self { number, began: Instant::now(), session: session.into(), subagent: subagent.into() }
    }

    fn describe(&self, found: Found) -> Streamed {
        let session = self.session.clone();
        match found {
            Found::Read { position, call } => {
                Streamed::Read { response: self.number, position, call }
            }
            Found::Commentary(text) => Streamed::Commentary { session, text },
            Found::Ended { model, tools } => Streamed::Ended(Response {
                session,
                conversation: format!("{} {model}", self.subagent),
                began: self.began,
                ended: Instant::now(),
                tools,
            }),
        }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The stream's end of the channel to its parser.
pub(super) struct Tap(SyncSender<Bytes>);

impl Tap {
    /// Starts a parser if `headers` are those of an event stream.
    pub(super) fn open(proxy: &Proxy, exchange: Exchange, headers: &HeaderMap) -> Option<Self> {
        let media_type = text(headers, CONTENT_TYPE.as_str())?.split(';').next()?;
        if !media_type.trim().eq_ignore_ascii_case("text/event-stream") {
            return None;
        }
        let encoding = text(headers, CONTENT_ENCODING.as_str()).map(str::to_ascii_lowercase);
        let (sender, chunks) = mpsc::sync_channel(BACKLOG);
        let (observer, counters) = (Arc::clone(&proxy.observer), Arc::clone(&proxy.counters));
        counters.streams.fetch_add(1, Relaxed);
        tokio::task::spawn_blocking(move || {
            let copy = Copy { chunks, current: Bytes::new() };
            let stream = decoded(copy, encoding.as_deref());
            if stream.and_then(|stream| parse(stream, &exchange, &*observer)).is_none() {
                counters.streams_unparsed.fetch_add(1, Relaxed);
            }
        });
        Some(Self(sender))
    }

    /// Hands `data` to the parser without waiting. `None` once the parser has stopped or is behind.
    pub(super) fn copy(self, data: &Bytes) -> Option<Self> {
        (data.is_empty() || self.0.try_send(data.clone()).is_ok()).then_some(self)
    }
}

/// The parser's end of the channel.
struct Copy {
    chunks: Receiver<Bytes>,
    current: Bytes,
}

impl Read for Copy {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.chunks.recv().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}

fn decoded(copy: Copy, encoding: Option<&str>) -> Option<Box<dyn Read>> {
    match encoding {
        None | Some("identity") => Some(Box::new(copy)),
        Some("gzip") => Some(Box::new(MultiGzDecoder::new(copy))),
        Some("deflate") => Some(Box::new(ZlibDecoder::new(copy))),
        Some(_) => None,
    }
}

/// `None` if the stream could not be read to its end.
fn parse(mut stream: impl Read, exchange: &Exchange, observer: &dyn Observer) -> Option<()> {
    let mut extractor = Extractor::default();
    let mut buffer = vec![0; 64 << 10];
    while !extractor.stopped() {
        let length = stream.read(&mut buffer).ok()?;
        if length == 0 {
            return Some(());
        }
        for found in extractor.feed(&buffer[..length]) {
            observer.streamed(exchange.describe(found));
        }
    }
    None
}
