//! Levels of isolation, and the views that provide them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A set of guarantees, not a mechanism.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// No command runs ahead.
    Off,
    /// The strongest that works on this host.
    #[default]
    Auto,
    /// Containment enforced by the kernel against hostile code, or a refusal to start.
    Strict,
}

/// How the private copy-on-write file system of a run is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewKind {
    /// Kernel overlayfs at the workspace's own path, in namespaces.
    Overlay,
    /// Our own overlay on FUSE, in namespaces.
    Fuse,
    /// A copy kept in step, for hosts without namespaces.
    Shadow,
    /// A clone at another path inside a read fence, for hosts that cannot trace.
    Clone,
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::Auto => "auto",
            Self::Strict => "strict",
        })
    }
}

impl FromStr for Isolation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Off, Self::Auto, Self::Strict]
            .into_iter()
            .find(|level| level.to_string().eq_ignore_ascii_case(text))
            .ok_or("expected strict, auto or off")
    }
}

impl fmt::Display for ViewKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overlay => "overlay",
            Self::Fuse => "fuse",
            Self::Shadow => "shadow",
            Self::Clone => "clone",
        })
    }
}

impl FromStr for ViewKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Overlay, Self::Fuse, Self::Shadow, Self::Clone]
            .into_iter()
            .find(|view| view.to_string().eq_ignore_ascii_case(text))
            .ok_or("expected overlay, fuse, shadow or clone")
    }
}
