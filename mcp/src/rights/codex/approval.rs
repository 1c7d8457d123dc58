//! When Codex would ask before a call of its own tool.
//!
//! By itself it asks about all calls of an MCP tool or about none. So `init` has it ask about none,
//! and the server asks instead.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;
use toolahead_model::printable;
use toolahead_policy::{family, shell};
use toolahead_tools::{Access, ToolCall};

use crate::rights::{Rights, Site, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalPolicy {
    /// Asks about all that no rule allows.
    Untrusted,
    /// Whether it asks where a rule says so, and about a write that the sandbox forbids.
    Asks {
        rules: bool,
        sandbox: bool,
    },
    Unknown,
}

const NEVER: ApprovalPolicy = ApprovalPolicy::Asks { rules: false, sandbox: false };

impl ApprovalPolicy {
    /// Codex tells it to no server, but notes it for each turn in the thread's log.
    pub fn of(site: &Site, meta: &Value) -> Self {
        static LATEST: Mutex<Option<(Value, ApprovalPolicy)>> = Mutex::new(None);
        let turn = &meta["x-codex-turn-metadata"];
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|(id, _)| *id != turn["turn_id"]);
        if latest.is_none() {
            let logged = Self::logged(&super::home(site), turn);
            *latest = logged.map(|policy| (turn["turn_id"].clone(), policy));
        }
        // With `--ephemeral` there is no log.
        let is_exec =
            site.launch.as_ref().is_some_and(|words| words.first().is_some_and(|it| it == "exec"));
        latest.as_ref().map_or(if is_exec { NEVER } else { Self::Unknown }, |(_, policy)| *policy)
    }

    fn logged(home: &Path, turn: &Value) -> Option<Self> {
        let (id, ending) =
            (turn["turn_id"].as_str()?, format!("{}.jsonl", turn["thread_id"].as_str()?));
        let below =
            |folders: Vec<PathBuf>| Vec::from_iter(folders.iter().flat_map(|it| within(it)));
        let days = below(below(within(&home.join("sessions"))));
        let mut logs = days.iter().rev().flat_map(|day| within(day));
        let log = logs.find(|log| log.to_string_lossy().ends_with(&ending))?;
        let lines = BufReader::new(File::open(log).ok()?).lines().map_while(Result::ok);
        let context = lines
            .filter(|line| line.contains("\"turn_context\"") && line.contains(id))
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
            .filter(|entry| entry["type"] == "turn_context" && entry["payload"]["turn_id"] == id)
            .last()?;
        let policy = &context["payload"]["approval_policy"];
        let granular = |kind: &str| policy["granular"][kind].as_bool();
        Some(match policy.as_str() {
            Some("untrusted") => Self::Untrusted,
            Some("on-request") => Self::Asks { rules: true, sandbox: true },
            Some("never") => NEVER,
            _ => Self::Asks { rules: granular("rules")?, sandbox: granular("sandbox_approval")? },
        })
    }

    /// What to ask the user first, if anything, or why the call may not be made.
    pub fn question(
        self,
        rights: &Rights,
        tool: &str,
        call: &ToolCall,
    ) -> Result<Option<String>, String> {
        let target = rights.target(call);
        let action = match (call, &target) {
            (ToolCall::Run(line), _) => format!("run `{line}`"),
            (_, Some(([_, path], Access::Write))) => format!("change {}", path.display()),
            (_, Some(([_, path], Access::Read))) => format!("read {}", path.display()),
            (_, None) => return Ok(None),
        };
        let ask =
            |why: &str| Ok(Some(printable(&format!("May ToolAhead {action}? Asked since {why}."))));
        let (asks_for_rules, asks_for_sandbox) = match self {
            Self::Untrusted => (true, true),
            Self::Asks { rules, sandbox } => (rules, sandbox),
            // Under `never` with full access, Codex would say yes in the user's place.
            Self::Unknown => (false, true),
        };
        let unasked = |why: &str| {
            Err(format!("may not use {tool}: {why}, and Codex's approval policy asks nobody"))
        };
        if let Some(why) = rights.question(tool, call) {
            return if asks_for_rules { ask(&why) } else { unasked(&why) };
        }
        let (is_ruled, is_drastic) = match call {
            ToolCall::Run(line) => (rights.codex_allows(line), is_drastic(line)),
            _ => (false, false),
        };
        let read_only = target.iter().flat_map(|(names, access)| {
            names.iter().filter_map(|name| rights.sandbox.as_ref()?.question(name, *access))
        });
        let due = read_only.last().or((is_drastic && !is_ruled).then_some("it may destroy data"));
        match (due, rights.doubt(tool)) {
            (Some(why), _) if asks_for_sandbox => ask(why),
            (Some(why), _) => unasked(why),
            (None, Some(why)) => ask(why),
            _ if self == Self::Untrusted && !is_ruled => ask("the approval policy is `untrusted`"),
            _ if self == Self::Unknown && !matches!(call, ToolCall::Read(_)) => {
                ask("Codex's approval policy cannot be read")
            }
            _ => Ok(None),
        }
    }
}

/// Codex asks about a forced removal, even where its sandbox permits one.
fn is_drastic(line: &str) -> bool {
    let commands = shell::parse(line).map(|line| line.commands).unwrap_or_default();
    commands.iter().any(|command| {
        let words: Vec<&str> = command.words.iter().map(AsRef::as_ref).collect();
        family::layers(&words).into_iter().any(|argv| {
            let is_forced = argv.iter().any(|word| word.starts_with('-') && word.contains('f'));
            shell::base_name(argv[0]) == "rm" && is_forced
                || shell::line_of(argv).is_some_and(is_drastic)
        })
    })
}
