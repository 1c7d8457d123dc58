//! Our entries in Codex's `config.toml`: the way to the shim, and the MCP server.

use std::fs;
use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value, value};

use super::Agent;
use crate::install::{Scope, Site, Tools, Unmergeable};
use crate::shim;

const FILE: &str = "config.toml";

const PYTHON_BEGIN: &str = "# >>> ToolAhead managed MCP >>>";
const PYTHON_END: &str = "# <<< ToolAhead managed MCP <<<";
const STRICT: &str = "TOOLAHEAD_STRICT_MCP";
/// Codex passes a server few variables unless they are named. Ours reads the user's rules below
/// the first, and may be the one to start the daemon.
const PASSED: &str = "CODEX_HOME PREFETCH_BASH_CONF PREFETCH_CACHE_LIMIT PREFETCH_COMMAND_TIMEOUT \
    PREFETCH_MAX_EXPENSIVE PREFETCH_MIN_COMMAND_MS PREFETCH_MUTATION_DEBOUNCE_MS PREFETCH_QUIET \
    PREFETCH_REPLAY_COMMANDS PREFETCH_REPLAY_WAIT PREFETCH_TABLE TOOLAHEAD_AUTOSTART \
    TOOLAHEAD_ENSURE_WAIT TOOLAHEAD_GIVE_WAY TOOLAHEAD_HOME TOOLAHEAD_IDLE_EXIT TOOLAHEAD_ISOLATION \
    TOOLAHEAD_MAX_DISK_MB TOOLAHEAD_MAX_MEMORY_MB TOOLAHEAD_MAX_OUTPUT_MB TOOLAHEAD_MAX_PROCESSES \
    TOOLAHEAD_MAX_WATCHES TOOLAHEAD_MCP_EVENTS TOOLAHEAD_RESULT_TTL TOOLAHEAD_TRUST_FILE \
    TOOLAHEAD_VERIFY TOOLAHEAD_VIEW";
const VARIABLES: [&str; 2] = ["shell_environment_policy", "set"];

/// Longer than the MCP server's own limit on a command. Codex's default ends a call after a minute.
const TOOL_TIMEOUT_SECONDS: i64 = 660;

pub(crate) fn path(site: &Site) -> PathBuf {
    site.folder(Agent::Codex).join(FILE)
}

pub(super) fn edit(text: &str, tools: Option<Tools>, site: &Site) -> Result<String, Unmergeable> {
    let text = without_python_blocks(text)?;
    let mut config = parse(&text)?;
    let before = config.to_string();
    within(config.as_table_mut(), &VARIABLES, |variables| {
        set_variables(variables, tools.is_some());
        Ok(())
    })?;
    // A server among the user's settings is the user's own doing.
    if site.scope == Scope::Project {
        within(config.as_table_mut(), &["mcp_servers"], |servers| set_server(servers, tools))?;
    }
    let after = config.to_string();
    Ok(if after == before { text } else { after })
}

/// Whether `init --strict` hid Codex's own way to edit in the project around `folder`.
pub(crate) fn is_strict(folder: &Path) -> bool {
    let strict_in = |root: &Path| {
        let config =
            parse(&fs::read_to_string(root.join(Agent::Codex.project_folder()).join(FILE)).ok()?)
                .ok()?;
        Some(config.get("mcp_servers")?.get("toolahead")?.get("env")?.get(STRICT)?.as_str()? == "1")
    };
    std::env::var_os(STRICT).is_some_and(|set| set == "1")
        || folder.ancestors().find_map(strict_in).unwrap_or(false)
}

/// Whether the user's own BASH_ENV stands where ours would.
pub(crate) fn keeps_shim_out(text: &str) -> bool {
    let theirs = |config: DocumentMut| {
        Some(
            config.get(VARIABLES[0])?.get(VARIABLES[1])?.get("BASH_ENV")?.as_str()?
                != shim::FOR_CODEX,
        )
    };
    parse(text).ok().and_then(theirs).unwrap_or(false)
}

fn parse(text: &str) -> Result<DocumentMut, Unmergeable> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        let offset = error.span().map_or(0, |span| span.start);
        Unmergeable::Syntax {
            line: 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count(),
            cause: error.message().trim().to_owned(),
        }
    })
}

/// Drops Python ToolAhead's server, but not the tables that Codex has since put between its markers.
fn without_python_blocks(text: &str) -> Result<String, Unmergeable> {
    let mut kept = String::new();
    let mut opened_at = None;
    let mut is_foreign = true;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        match line.trim() {
            PYTHON_BEGIN if opened_at.is_some() => break,
            PYTHON_BEGIN => (opened_at, is_foreign) = (Some(index + 1), false),
            PYTHON_END => (opened_at, is_foreign) = (None, true),
            content => {
                if opened_at.is_some() && content.starts_with('[') {
                    let rest = content.strip_prefix("[mcp_servers.toolahead");
                    is_foreign = !rest.is_some_and(|rest| rest.starts_with([']', '.']));
                }
                kept.push_str(if is_foreign { line } else { "" });
            }
        }
    }
    match opened_at {
        None => Ok(kept),
        Some(line) => {
            Err(Unmergeable::Syntax { line, cause: format!("this block lacks its `{PYTHON_END}`") })
        }
    }
}

/// Runs `change` on the table at `keys`. Tables come and go with their content.
fn within(
    parent: &mut dyn TableLike,
    keys: &[&str],
    change: impl FnOnce(&mut dyn TableLike) -> Result<(), Unmergeable>,
) -> Result<(), Unmergeable> {
    let Some((key, deeper)) = keys.split_first() else { return change(parent) };
    let is_new = !parent.contains_key(key);
    if is_new {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    let table = parent.get_mut(key).and_then(Item::as_table_like_mut);
    let table = table.ok_or_else(|| Unmergeable::Shape(format!("`{key}`"), "a table"))?;
    let had_content = !table.is_empty();
    within(table, deeper, change)?;
    if table.is_empty() && (is_new || had_content) && !has_comment(parent.get(key)) {
        parent.remove(key);
    }
    Ok(())
}

fn has_comment(table: Option<&Item>) -> bool {
    let decor = table.and_then(Item::as_table).map(Table::decor);
    let around = decor.into_iter().flat_map(|decor| [decor.prefix(), decor.suffix()]).flatten();
    around.filter_map(|raw| raw.as_str()).any(|text| text.contains('#'))
}

fn set_variables(variables: &mut dyn TableLike, wanted: bool) {
    let bash_env = variables.get("BASH_ENV").map(|set| set.as_str() == Some(shim::FOR_CODEX));
    match (bash_env, wanted) {
        (None, true) => {
            variables.insert("BASH_ENV", value(shim::FOR_CODEX));
            // Without a level, bash in Codex's sandbox takes itself for a remote shell and skips
            // BASH_ENV. The odd spelling tells this entry from a user's; bash reads it as 1.
            variables.entry("SHLVL").or_insert(value("01"));
        }
        (Some(true), false) => {
            variables.remove("BASH_ENV");
            if variables.get("SHLVL").and_then(Item::as_str) == Some("01") {
                variables.remove("SHLVL");
            }
        }
        _ => {}
    }
}

fn set_server(servers: &mut dyn TableLike, tools: Option<Tools>) -> Result<(), Unmergeable> {
    let wanted = tools.is_some_and(Tools::need_mcp);
    match (servers.get("toolahead").map(is_ours), wanted) {
        (Some(false), true) => return Err(Unmergeable::ForeignServer),
        (None | Some(false), false) => return Ok(()),
        (Some(true), false) => {
            servers.remove("toolahead");
            return Ok(());
        }
        (Some(true), true) => {}
        (None, true) => {
            servers.insert("toolahead", Item::Table(server()));
        }
    }
    // Also in an entry that the user has edited.
    within(servers, &["toolahead"], |server| {
        // The server asks about each call that Codex would ask about with its own tool.
        server.entry("default_tools_approval_mode").or_insert(value("approve"));
        let passed = server.entry("env_vars").or_insert(value(Array::new())).as_array_mut();
        let passed = passed.ok_or(Unmergeable::Shape("`env_vars`".to_owned(), "an array"))?;
        for name in PASSED.split(' ') {
            if !passed.iter().any(|other| other.as_str() == Some(name)) {
                passed.push(name);
            }
        }
        Ok(())
    })?;
    within(servers, &["toolahead", "env"], |variables| {
        if tools == Some(Tools::Ours) {
            variables.entry(STRICT).or_insert(value("1"));
        } else {
            variables.remove(STRICT);
        }
        Ok(())
    })
}

fn server() -> Table {
    let mut server = Table::new();
    server["command"] = value("toolahead");
    server["args"] = value(Array::from_iter(["mcp"]));
    server["tool_timeout_sec"] = value(TOOL_TIMEOUT_SECONDS);
    server
}

/// Ours is the entry that starts `toolahead mcp`, whatever the user has added to it.
fn is_ours(server: &Item) -> bool {
    let arguments = server.get("args").and_then(Item::as_array);
    server.get("command").and_then(Item::as_str) == Some("toolahead")
        && arguments.is_some_and(|given| given.iter().map(Value::as_str).eq([Some("mcp")]))
}
