//! The URLs of dev servers.

use std::fmt;

/// An `http` or `https` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpUrl {
    pub tls: bool,
    /// In lower case; an IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    /// The path and query, beginning with `/`.
    pub target: String,
}

impl HttpUrl {
    pub fn loopback(port: u16) -> Self {
        Self { tls: false, host: "127.0.0.1".to_owned(), port, target: "/".to_owned() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let uri: http::Uri = text.parse().ok()?;
        let tls = match uri.scheme_str()?.to_ascii_lowercase().as_str() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let host = uri.host().filter(|host| !host.is_empty())?;
        // Anything else around the host is a user name or a port that is no number.
        let port = match uri.authority()?.as_str().strip_prefix(host)? {
            "" if tls => 443,
            "" => 80,
            rest => rest.strip_prefix(':')?.parse().ok().filter(|port| *port != 0)?,
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", uri.path());
        Some(Self { tls, host: host.to_ascii_lowercase(), port, target })
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self.host.as_str(), "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0")
    }

    /// Whether both name one server. The spellings of loopback count as one.
    pub fn same_origin(&self, other: &Self) -> bool {
        let same_host = self.host == other.host || self.is_loopback() && other.is_loopback();
        same_host && (self.tls, self.port) == (other.tls, other.port)
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or("/")
    }
}

impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(
            f,
            "{scheme}://{}:{}{}",
            self.host,
            self.port,
            toolahead_model::printable(&self.target)
        )
    }
}
