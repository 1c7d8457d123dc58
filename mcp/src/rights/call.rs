//! The rights of one call: what denies it, and what needs the user's answer.

use std::path::{Path, PathBuf};

use regex::Regex;
use toolahead_model::printable;
use toolahead_model::reads::ReadCall;
use toolahead_policy::{Policy, family, shell};
use toolahead_tools::{Access, Guard, ToolCall};

use super::codex::{self, ApprovalPolicy, Sandbox};
use super::limits::Limits;
use super::paths::{self, BuiltIn, PathRule};
use super::{Client, Halt, Rules, Site, claude, gemini};

pub struct Rights {
    root: PathBuf,
    pub(super) rules: Rules,
    built_in: BuiltIn,
    /// From toolahead.toml and .geminiignore. These do not refuse a command.
    project: Limits,
    /// Lists of names that are changed only after a question.
    guarded: &'static [&'static str],
    pub(super) sandbox: Option<Sandbox>,
    /// Whether the question about this call has been settled in its favour.
    is_cleared: bool,
}

impl Rights {
    /// A client that is not Codex gets Claude Code's rules, which several read. Fails if a file
    /// that may hold a rule cannot be read.
    pub(super) fn load(site: &Site, policy: &Policy, client: &Client) -> Result<Self, String> {
        let paths = policy.listed_paths().resolve(site.root(), &site.home());
        let listed = |paths: Vec<PathBuf>, access, key: &str| {
            let why = format!("toolahead.toml lists it under `{key}`");
            Vec::from_iter(
                paths.iter().map(|path| PathRule::listed(site.root(), path, access, &why)),
            )
        };
        let mut project_paths = listed(paths.secret, Access::Read, "secret");
        project_paths.extend(Vec::from_iter(project_paths.iter().flat_map(PathRule::behind_links)));
        project_paths.extend(listed(paths.read_only, Access::Write, "read_only"));
        project_paths.extend(gemini::ignored(site)?);
        let (rules, guarded, sandbox): (_, &[_], _) = match client {
            Client::Codex(meta) => (codex::rules(site)?, &[], Sandbox::new(site, meta)),
            Client::Claude { .. } => {
                (claude::rules(site)?, &[paths::GUARDED, claude::GUARDED], None)
            }
            Client::Other => (claude::rules(site)?, &[paths::GUARDED], None),
        };
        Ok(Self {
            root: site.root().to_owned(),
            rules,
            built_in: BuiltIn::new(site),
            project: Limits { paths: project_paths, ..Limits::default() },
            guarded,
            sandbox,
            is_cleared: false,
        })
    }

    /// The rights of one call. `has_agreed` is the user's yes to an earlier [`Halt::Question`].
    pub fn grant(
        site: &Site,
        policy: &Policy,
        client: &Client,
        (tool, call): (&str, &ToolCall),
        has_agreed: bool,
    ) -> Result<Self, Halt> {
        let mut rights = Self::load(site, policy, client).map_err(Halt::Refusal)?;
        if let Some(why) = rights.denial(tool, call) {
            return Err(Halt::Refusal(why));
        }
        let Client::Codex(meta) = client else {
            rights.is_cleared =
                matches!(client, Client::Claude { call } if claude::is_cleared(site, call));
            return match rights.question(tool, call).filter(|_| !rights.is_cleared) {
                Some(why) => Err(Halt::Refusal(rights.refusal_of(tool, call, &why))),
                None => Ok(rights),
            };
        };
        let question =
            ApprovalPolicy::of(site, meta).question(&rights, tool, call).map_err(Halt::Refusal)?;
        rights.is_cleared = question.is_some();
        if let Some(question) = question.filter(|_| !has_agreed) {
            return Err(Halt::Question(question));
        }
        // Such a command leaves Codex's sandbox, unless that would show it what is hidden.
        if let ToolCall::Run(line) = call
            && !rights.is_cleared
            && rights.codex_allows(line)
        {
            rights.sandbox.take_if(|sandbox| !sandbox.hides_anything());
        }
        Ok(rights)
    }

    /// The agent's sandbox, in whose limits a command must stay.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandbox.as_ref()
    }

    /// The file of a call, as it is named and with links followed.
    pub(super) fn target(&self, call: &ToolCall) -> Option<([PathBuf; 2], Access)> {
        let (path, access) = match call {
            ToolCall::Read(ReadCall::File(call)) => (&call.path, Access::Read),
            ToolCall::Read(ReadCall::Search(call)) => (&call.path, Access::Read),
            ToolCall::Read(ReadCall::List(call)) => (&call.path, Access::Read),
            ToolCall::Edit(call) => (&call.path, Access::Write),
            ToolCall::Write(call) => (&call.path, Access::Write),
            ToolCall::Run(_) => return None,
        };
        let named: PathBuf = self.root.join(path).components().collect();
        let real = paths::real(&named);
        // What stands before a `..` is not on the way.
        let is_direct = !named.iter().any(|name| name == "..");
        Some(([if is_direct { named } else { real.clone() }, real], access))
    }

    fn first_of(&self, limits: &Limits, tool: &str, call: &ToolCall) -> Option<String> {
        limits.on_tool(tool).or_else(|| match call {
            ToolCall::Run(line) => limits.on_line(line, &self.root),
            _ => {
                let (names, access) = self.target(call)?;
                names.iter().find_map(|name| self.in_any_checkout(limits, name, access))
            }
        })
    }

    /// The error for a call that no answer of the user's would let pass.
    pub(super) fn denial(&self, tool: &str, call: &ToolCall) -> Option<String> {
        let why = self.first_of(&self.rules.deny, tool, call).or_else(|| {
            let (names, access) = self.target(call)?;
            let mut inside = names.iter().filter(|name| name.starts_with(&self.root));
            inside.find_map(|name| self.path_denial(name, access))
        });
        why.map(|why| self.refusal_of(tool, call, &why))
    }

    /// The rule that wants the user asked about a call.
    pub(super) fn question(&self, tool: &str, call: &ToolCall) -> Option<String> {
        self.first_of(&self.rules.ask, tool, call)
    }

    fn refusal_of(&self, tool: &str, call: &ToolCall, why: &str) -> String {
        match self.target(call) {
            None => format!("command is not replayable; {why}. Leave it to your own shell tool."),
            Some(_)
                if [&self.rules.deny, &self.rules.ask]
                    .iter()
                    .any(|it| it.on_tool(tool).is_some()) =>
            {
                format!("may not use {tool}: {why}")
            }
            Some(([named, _], access)) => {
                let verb = if access == Access::Read { "read" } else { "change" };
                let path = named.strip_prefix(&self.root).unwrap_or(&named).to_string_lossy();
                format!("may not {verb} {}: {why}", printable(&path))
            }
        }
    }

    pub(super) fn doubt(&self, tool: &str) -> Option<&str> {
        let mut doubts = self.rules.doubts.iter();
        doubts.find(|(tools, _)| tools.contains(&tool)).map(|(_, why)| why.as_str())
    }

    pub(super) fn guards(&self, call: &ToolCall) -> bool {
        self.target(call)
            .is_some_and(|(names, access)| names.iter().any(|it| self.is_guarded(it, access)))
    }

    fn is_guarded(&self, path: &Path, access: Access) -> bool {
        let path = self.as_own(path).unwrap_or(path.to_owned());
        let rest = path.strip_prefix(&self.root).ok().filter(|_| access == Access::Write);
        rest.is_some_and(|rest| self.guarded.iter().any(|names| paths::has_any(rest, names)))
    }

    /// Whether `line` may hand a file tool of the shell, such as `cat`, a path that has a rule.
    pub(super) fn may_name_ruled_file(&self, line: &str) -> bool {
        let commands = shell::parse(line).map(|line| line.commands).unwrap_or_default();
        commands.iter().filter(|command| family::of(&command.words).is_none()).any(|command| {
            let dir = self.root.join(command.dir.as_deref().unwrap_or(Path::new("")));
            command.words.iter().skip(1).any(|word| {
                let path = paths::real(&dir.join(&word.text));
                let is_ruled = |limits: &Limits| {
                    !word.literal && !limits.paths.is_empty()
                        || limits.on_path(&path, Access::Write).is_some()
                };
                is_ruled(&self.rules.deny)
                    || is_ruled(&self.rules.ask)
                    || self.is_guarded(&path, Access::Write)
            })
        })
    }

    /// Whether `line` is one plain command, which an allow rule of Codex's covers.
    pub(super) fn codex_allows(&self, line: &str) -> bool {
        let argv = shell::parse(line).ok().and_then(|line| line.plain()).unwrap_or_default();
        let text = Vec::from_iter(argv.iter().map(|word| word.replace(' ', "\0"))).join(" ");
        let mut rules = self.rules.allowed_prefixes.iter();
        !argv.is_empty() && rules.any(|rule| Regex::new(rule).is_ok_and(|it| it.is_match(&text)))
    }

    /// A subagent's checkout lies among Claude Code's settings, and is a project like this one.
    fn as_own(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(self.root.join(".claude/worktrees")).ok()?;
        Some(self.root.join(PathBuf::from_iter(rest.iter().skip(1))))
    }

    fn in_any_checkout(&self, limits: &Limits, path: &Path, access: Access) -> Option<String> {
        limits.on_path(path, access).or_else(|| limits.on_path(&self.as_own(path)?, access))
    }

    fn path_denial(&self, path: &Path, access: Access) -> Option<String> {
        let mut all = [&self.rules.deny, &self.project].into_iter();
        (all.find_map(|limits| self.in_any_checkout(limits, path, access)))
            .or_else(|| self.built_in.refusal(self.as_own(path).as_deref().unwrap_or(path), access))
            .or_else(|| self.sandbox.as_ref()?.denial(path).map(str::to_owned))
    }
}

impl Guard for Rights {
    fn refusal(&self, path: &Path, access: Access) -> Option<String> {
        let unasked = || {
            (self.in_any_checkout(&self.rules.ask, path, access))
                .or_else(|| self.is_guarded(path, access).then(|| paths::HOLDS_SETTINGS.to_owned()))
                .or_else(|| self.sandbox.as_ref()?.question(path, access).map(str::to_owned))
        };
        self.path_denial(path, access).or_else(|| (!self.is_cleared).then(unasked)?)
    }

    fn may_hide(&self) -> bool {
        let all = [&self.rules.deny, &self.rules.ask, &self.project];
        all.iter().flat_map(|limits| &limits.paths).any(|rule| rule.may_hide_below(&self.root))
            || self.built_in.may_hide()
            || self.sandbox.as_ref().is_some_and(|sandbox| sandbox.may_hide_below(&self.root))
    }
}
