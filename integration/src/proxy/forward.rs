//! One request on its way to the upstream, and the response on its way back.

use std::error::Error;
use std::iter;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderMap, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;

use super::Proxy;
use super::local::Provider;
use super::tap::{Exchange, Tap};

pub(super) type Body = Either<Relayed, Full<Bytes>>;

pub(super) async fn forward(proxy: &Proxy, mut request: Request<Incoming>) -> Response<Body> {
    let exchange = Exchange::new(proxy.counters.requests.fetch_add(1, Relaxed), request.headers());
    let provider = Provider::of(&request);
    let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    if upgrade.is_none() {
        drop_connection_headers(request.headers_mut());
    }
    let mut response = match proxy.upstream.send(request).await {
        Ok(response) => response,
        Err(failure) => {
            proxy.counters.upstream_failures.fetch_add(1, Relaxed);
            let upstream = &proxy.upstream.upstream;
            let message = format!("ToolAhead got no answer from {upstream}: {}", causes(&*failure));
            tracing::warn!("{message}");
            return provider.error(StatusCode::BAD_GATEWAY, &message);
        }
    };
    match upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => drop(tokio::spawn(splice(client, hyper::upgrade::on(&mut response)))),
        None => drop_connection_headers(response.headers_mut()),
    }
    *response.version_mut() = Version::HTTP_11;
    mark(response.headers_mut());
    let tap = Tap::open(proxy, exchange, response.headers());
    response.map(|body| Either::Left(Relayed { body, tap, failure: None }))
}

/// Adds the header by which Python ToolAhead's users check that they go through the proxy.
pub(super) fn mark(headers: &mut HeaderMap) {
    headers.insert("x-prefetch-proxy", HeaderValue::from_static("1"));
}

/// These describe one connection, and each side of the proxy has its own.
fn drop_connection_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION.as_str(), "keep-alive", "proxy-connection"] {
        headers.remove(name);
    }
}

fn causes(failure: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(failure), |&failure| failure.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Joins the two sides of an upgraded connection, such as a WebSocket.
async fn splice(client: OnUpgrade, upstream: OnUpgrade) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
    }
}

/// The upstream's body, frame by frame. Dropping it hangs up on the upstream.
pub(super) struct Relayed {
    body: Incoming,
    tap: Option<Tap>,
    failure: Option<hyper::Error>,
}

impl hyper::body::Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            Some(Ok(frame)) => {
                if let Some(data) = frame.data_ref() {
                    self.tap = self.tap.take().and_then(|tap| tap.copy(data));
                }
                Poll::Ready(Some(Ok(frame)))
            }
            Some(Err(failure)) => {
                // hyper drops what it has buffered when a body fails, and flushes when one waits.
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
