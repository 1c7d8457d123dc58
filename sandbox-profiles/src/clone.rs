//! What `clone.toml` says of a run in a clone.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Deserializer};

static RULES: LazyLock<CloneRules> =
    LazyLock::new(|| toml::from_str(include_str!("../clone.toml")).expect("clone.toml is valid"));

/// A list of patterns in a data file.
pub struct Patterns(GlobSet);

impl Patterns {
    pub fn matches(&self, text: impl AsRef<Path>) -> bool {
        self.0.is_match(text)
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let texts = Vec::<String>::deserialize(source)?;
        let globs: Result<Vec<_>, _> = texts.iter().map(|text| Glob::new(text)).collect();
        globs.and_then(GlobSet::new).map(Self).map_err(serde::de::Error::custom)
    }
}

/// The file explains each list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloneRules {
    pub own: Vec<String>,
    pub relocated: Patterns,
    pub dispensable: Patterns,
    pub linked: Patterns,
    pub refusable: Patterns,
    pub read_npmrc: Vec<String>,
    caches: Vec<RedirectedCache>,
}

/// A cache that a run gets a clone of, through a variable.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedirectedCache {
    pub variable: String,
    pub default: PathBuf,
    #[serde(default)]
    pub in_caches: bool,
    pub expiry: Option<PathBuf>,
    programs: Vec<String>,
}

impl CloneRules {
    pub fn built_in() -> &'static Self {
        &RULES
    }

    /// Whether the clone keeps a folder of this name for itself.
    pub fn is_own(&self, name: &OsStr) -> bool {
        self.own.iter().any(|own| name == own.as_str())
    }

    /// The caches that a call of `program` may write to.
    pub fn caches_of(&self, program: &str) -> impl Iterator<Item = &RedirectedCache> {
        self.caches.iter().filter(move |cache| cache.programs.iter().any(|name| name == program))
    }
}
