//! Codex's sandbox, which it does not put around an MCP server.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toolahead_model::{Miss, Prepared, printable};
use toolahead_tools::Access;

use crate::rights::paths::{PathRule, real};
use crate::rights::{Site, items};

/// A server with this capability is told with each call, under the same key, what the sandbox permits.
pub const SANDBOX_STATE: &str = "codex/sandbox-state-meta";

/// Where two entries name one path, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grant {
    Read,
    Write,
    Nothing,
}

pub struct Sandbox {
    /// The deepest that holds a path decides.
    entries: Vec<(PathBuf, Grant)>,
    denied_globs: Vec<PathRule>,
    has_network: bool,
    /// The words that start a command in it, if Codex has said where its binary is.
    launcher: Option<[String; 4]>,
}

impl Sandbox {
    /// From the `_meta` of a call. `None` if Codex confines nothing.
    pub fn new(site: &Site, meta: &Value) -> Option<Self> {
        let state = &meta[SANDBOX_STATE];
        let profile = Some(&state["permissionProfile"])
            .filter(|it| it["type"] != "disabled" && it["type"] != "external")?;
        let program = meta["codex/sandbox-launcher"]["codexExecutable"].as_str();
        let mut sandbox = Self {
            entries: Vec::new(),
            denied_globs: Vec::new(),
            has_network: profile["network"] == "enabled",
            launcher: program.map(|codex| {
                [codex, "sandbox", "--sandbox-state-json", &state.to_string()].map(str::to_owned)
            }),
        };
        if profile["file_system"]["type"] == "unrestricted" {
            sandbox.entries.push(("/".into(), Grant::Write));
        }
        for entry in items(&profile["file_system"]["entries"]) {
            let grant = match entry["access"].as_str() {
                Some("read") => Grant::Read,
                Some("write") => Grant::Write,
                _ => Grant::Nothing,
            };
            let (place, special) = (&entry["path"], &entry["path"]["value"]);
            if let Some(pattern) = place["pattern"].as_str().filter(|_| grant == Grant::Nothing) {
                let (pattern, why) = (site.root().join(pattern), "Codex's sandbox hides it");
                sandbox.denied_globs.push(PathRule::absolute(
                    site.root(),
                    &pattern,
                    Access::Read,
                    why,
                ));
            }
            let path = match special["kind"].as_str() {
                Some("root") => Some("/".into()),
                Some("project_roots") => {
                    Some(site.root().join(special["subpath"].as_str().unwrap_or("")))
                }
                Some("slash_tmp") => Some("/tmp".into()),
                Some("tmpdir") => site.folder("TMPDIR"),
                _ => place["path"].as_str().map(PathBuf::from),
            };
            sandbox.entries.extend(path.map(|path| (real(&path), grant)));
        }
        Some(sandbox)
    }

    fn grant(&self, path: &Path) -> Grant {
        let holding = self.entries.iter().filter(|(folder, _)| path.starts_with(folder));
        let deepest = holding.map(|(folder, grant)| (folder.iter().count(), *grant)).max();
        deepest.map_or(Grant::Nothing, |(_, grant)| grant)
    }

    pub fn denial(&self, path: &Path) -> Option<&'static str> {
        let is_hidden = self.denied_globs.iter().any(|rule| rule.stops(path, Access::Read));
        (is_hidden || self.grant(path) == Grant::Nothing).then_some("Codex's sandbox hides it")
    }

    /// Why the user would have to agree.
    pub fn question(&self, path: &Path, access: Access) -> Option<&'static str> {
        (access == Access::Write && self.grant(path) == Grant::Read)
            .then_some("Codex's sandbox keeps it read-only")
    }

    pub fn may_hide_below(&self, root: &Path) -> bool {
        let hides =
            |(path, grant): &(PathBuf, Grant)| *grant == Grant::Nothing && path.starts_with(root);
        self.grant(root) == Grant::Nothing
            || self.entries.iter().any(hides)
            || self.denied_globs.iter().any(|rule| rule.may_hide_below(root))
    }

    pub fn hides_anything(&self) -> bool {
        self.may_hide_below(Path::new("/"))
    }

    /// Whether a command in this sandbox could have done all that a run in ours did.
    pub fn permits(&self, run: &Prepared) -> Result<(), Miss> {
        let lacks = |verb: &str, path: &Path| {
            Err(Miss::NoRight(printable(&format!("{verb} {}", path.display()))))
        };
        let effects = run.effects.iter().flat_map(|effect| effect.paths());
        let mut written = effects.chain(run.writes.iter().map(|location| location.0.as_path()));
        let is_closed =
            |path: &&Path| self.grant(path) != Grant::Write || self.denial(path).is_some();
        if let Some(path) = written.find(is_closed) {
            return lacks("write", path);
        }
        let mut inputs = run.inputs.iter().filter(|_| self.hides_anything());
        if let Some(input) = inputs.find(|input| self.denial(&input.path).is_some()) {
            return lacks("read", &input.path);
        }
        match (run.sockets.internet || run.sockets.unix) && !self.has_network {
            true => Err(Miss::NoRight("open a socket".to_owned())),
            false => Ok(()),
        }
    }

    /// The command that runs `argv` in `folder`, inside this sandbox.
    pub fn around(&self, argv: &[String], folder: &Path) -> Option<Vec<String>> {
        let enter =
            ["--", "/bin/sh", "-c", r#"cd -- "$1" && shift && exec "$@""#, "sh", folder.to_str()?];
        Some([self.launcher.as_ref()?.as_slice(), &enter.map(str::to_owned), argv].concat())
    }
}
