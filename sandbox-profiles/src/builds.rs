//! Build folders and the tools that fill them: `builds.toml`, which explains each field.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::wildcards::matches_name;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Builds {
    pub folders: Names,
    pub marks: Names,
    pub caches: Names,
    pub placeholders: Names,
    pub dispensable: Names,
    pub variables: Names,
    tools: BTreeMap<String, BuildTool>,
    #[serde(skip)]
    unknown: BuildTool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BuildTool {
    programs: Vec<String>,
    pub folders: Option<Vec<String>>,
    pub products: Option<Names>,
    pub follows: Names,
    pub notes_times: Names,
    pub resumes: Names,
    pub build_only: BTreeMap<String, String>,
    pub remade: Option<Remade>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remade {
    pub together: Names,
    pub alone: Names,
}

/// Patterns for the last names of a path.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Names(pub Vec<String>);

impl Names {
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.0.iter().any(|pattern| {
            let mut names = path.as_ref().iter().rev();
            pattern.trim_matches('/').rsplit('/').all(|part| {
                names.next().is_some_and(|it| matches_name(part.as_bytes(), it.as_encoded_bytes()))
            })
        })
    }
}

impl Builds {
    pub fn built_in() -> &'static Self {
        static BUILDS: LazyLock<Builds> = LazyLock::new(|| {
            toml::from_str(include_str!("../builds.toml")).expect("a test checks the data file")
        });
        &BUILDS
    }

    pub fn knows(&self, program: &str) -> bool {
        !self.tool(program).programs.is_empty()
    }

    pub fn tool(&self, program: &str) -> &BuildTool {
        let mut tools = self.tools.values();
        tools.find(|tool| tool.programs.iter().any(|it| it == program)).unwrap_or(&self.unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_the_end_of_a_path() {
        let builds = Builds::built_in();
        assert!(builds.folders.has("/w/app/cmake-build-debug") && !builds.folders.has("build/a"));
        assert!(builds.caches.has("/w/node_modules/.cache") && !builds.caches.has("/w/.cache"));
        assert!(
            builds.tool("gmake").follows.has("a.c") && !builds.tool("build.sh").follows.has("a.c")
        );
    }
}
