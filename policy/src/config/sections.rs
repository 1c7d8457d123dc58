//! The tables of toolahead.toml.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use toml::de::DeTable;
use toolahead_model::Isolation;

use super::reader::{Named, Reader, Value, nearest, number};
use super::{CommandRule, Config, HttpUrl, Paths, Prewarm, Ready, Service, Warm, helpers, paths};
use crate::{Pattern, glue, shell};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer timeouts are cut to this, so that no deadline overflows.
const LONGEST_TIMEOUT_S: f64 = 86_400.0;

pub fn config(reader: &mut Reader, root: &DeTable) -> Config {
    reader.check_keys(
        root,
        "at the top level",
        &["version", "services", "commands", "rules", "sandbox", "warm", "helpers"],
    );
    if let Some(version) = root.get("version").filter(|version| number(version) != Some(1.0)) {
        let message = "this ToolAhead reads only `version = 1`; upgrade ToolAhead".to_owned();
        reader.error::<()>(version.span(), message);
    }
    let services = named(reader, root, "services");
    let names: Vec<&str> = services.iter().map(|entry| entry.name).collect();
    let commands = named(reader, root, "commands");
    let helpers = named(reader, root, "helpers");
    let mut config = Config {
        helpers: helpers.iter().map(|entry| helpers::helper(reader, entry)).collect(),
        services: services.iter().filter_map(|entry| service(reader, entry)).collect(),
        commands: commands.iter().filter_map(|entry| command(reader, entry, &names)).collect(),
        ..Config::default()
    };
    if let Some(rules) = root.get("rules").and_then(|value| reader.table(value, "rules")) {
        reader.check_keys(rules, "in [rules]", &["allow", "deny"]);
        config.allow = patterns(reader, rules, "allow");
        config.deny = patterns(reader, rules, "deny");
    }
    if let Some(sandbox) = root.get("sandbox").and_then(|value| reader.table(value, "sandbox")) {
        reader.check_keys(
            sandbox,
            "in [sandbox]",
            &["isolation", "read_only", "secret", "scratch", "cache"],
        );
        let levels = [("strict", Isolation::Strict), ("auto", Isolation::Auto)];
        config.least_isolation =
            sandbox.get("isolation").and_then(|value| reader.choice(value, "isolation", &levels));
        config.paths = Paths {
            read_only: paths(reader, sandbox, "read_only"),
            secret: paths(reader, sandbox, "secret"),
            scratch: paths(reader, sandbox, "scratch"),
            cache: paths(reader, sandbox, "cache"),
        };
    }
    if let Some(table) = root.get("warm").and_then(|value| reader.table(value, "warm")) {
        config.warm = warm(reader, table);
    }
    config
}

fn warm(reader: &mut Reader, table: &DeTable) -> Warm {
    reader.check_keys(table, "in [warm]", &["commands", "folders"]);
    let mut warm = Warm::default();
    for (line, at) in reader.strings(table, "commands") {
        warm.commands.extend(match shell::parse(line) {
            Ok(_) => Some(line.to_owned()),
            Err(cause) => reader.error(at, cause.to_string()),
        });
    }
    for (folder, at) in reader.strings(table, "folders") {
        let name = folder.trim_start_matches("./").trim_end_matches('/');
        let is_name = |part: &str| !["", ".", "..", "~", "*", "**", ".git"].contains(&part);
        warm.folders.extend(match name.split('/').all(is_name) {
            true => Some(name.to_owned()),
            false => reader.error(at, format!("`{folder}` must name a folder in the workspace")),
        });
    }
    warm
}

fn named<'v, 'd>(reader: &mut Reader, root: &'v DeTable<'d>, section: &str) -> Vec<Named<'v, 'd>> {
    let wanted = format!("a table, written [{section}.NAME]");
    let Some(value) = root.get(section) else { return Vec::new() };
    let entries = value.get_ref().as_table().or_else(|| reader.mistyped(value, section, &wanted));
    let entries = entries.into_iter().flat_map(|entries| entries.iter());
    let mut named: Vec<_> = entries
        .filter_map(|(key, value)| {
            let name = key.get_ref().as_ref();
            let table = (value.get_ref().as_table())
                .or_else(|| reader.mistyped(value, &format!("{section}.{name}"), &wanted))?;
            if name.is_empty()
                || name.len() > 100
                || name.contains(|c: char| c == '/' || c.is_control())
            {
                let message =
                    format!("`{name}` cannot be a name; use up to 100 letters, digits, - and _");
                return reader.error(key.span(), message);
            }
            Some(Named { name, at: key.span(), table })
        })
        .collect();
    named.sort_by_key(|entry| entry.at.start);
    named
}

fn required<'v>(
    reader: &mut Reader,
    entry: &Named<'v, '_>,
    place: &str,
    key: &str,
) -> Option<(&'v str, Range<usize>)> {
    match entry.table.get(key) {
        Some(value) => Some((reader.string(value, key)?, value.span())),
        // A mistyped key has been reported as such.
        None if entry.table.keys().any(|other| nearest(other.get_ref(), &[key]).is_some()) => None,
        None => {
            reader.error(entry.at.clone(), format!("{place} has no `{key}`; add {key} = \"…\""))
        }
    }
}

fn service(reader: &mut Reader, entry: &Named) -> Option<Service> {
    let (table, place) = (entry.table, format!("[services.{}]", entry.name));
    let keys = ["command", "cwd", "ready", "timeout", "prewarm", "warm_routes"];
    reader.check_keys(table, &format!("in {place}"), &keys);
    let command = required(reader, entry, &place, "command");
    let cwd = table.get("cwd").map_or(Some(PathBuf::from(".")), |value| cwd(reader, value));
    let ready = table.get("ready").map_or(Some(Ready::Alive), |value| ready(reader, value));
    let timeout =
        table.get("timeout").map_or(Some(DEFAULT_TIMEOUT), |value| timeout(reader, value));
    let triggers =
        [("mutation", Prewarm::Mutation), ("start", Prewarm::Start), ("manual", Prewarm::Manual)];
    let prewarm = (table.get("prewarm"))
        .map_or(Some(Prewarm::Mutation), |value| reader.choice(value, "prewarm", &triggers));
    let (mut routes, mut auto_routes) = (Vec::new(), false);
    for (route, at) in reader.strings(table, "warm_routes") {
        if matches!(ready, Some(Ready::Alive | Ready::Command(_))) {
            let message = "`warm_routes` needs an address; add ready.port or ready.http".to_owned();
            return reader.error(at, message);
        } else if matches!(&ready, Some(Ready::Http(url)) if url.tls) {
            reader.warn(at, format!("\"{route}\" is not warmed: only http:// servers are"));
        } else if route.eq_ignore_ascii_case("auto") {
            auto_routes = true;
        } else if route.starts_with('/') {
            routes.push(route.to_owned());
        } else {
            let message =
                format!("the route \"{route}\" must be \"auto\" or a path that begins with /");
            reader.error::<()>(at, message);
        }
    }
    Some(Service {
        name: entry.name.to_owned(),
        command: command?.0.to_owned(),
        cwd: cwd?,
        ready: ready?,
        timeout: timeout?,
        prewarm: prewarm?,
        routes,
        auto_routes,
    })
}

fn cwd(reader: &mut Reader, value: &Value) -> Option<PathBuf> {
    let path = Path::new(reader.string(value, "cwd")?);
    let depth = path.components().try_fold(0_usize, |depth, part| match part {
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    depth.map(|_| path.to_owned()).or_else(|| {
        reader.error(value.span(), "`cwd` leaves the workspace; name a folder inside it".to_owned())
    })
}

fn ready(reader: &mut Reader, value: &Value) -> Option<Ready> {
    let keys = ["port", "http", "command"];
    let table = (value.get_ref().as_table())
        .or_else(|| reader.mistyped(value, "ready", "a table, such as ready = { port = 3000 }"))?;
    reader.check_keys(table, "in `ready`", &keys);
    match keys.map(|key| table.get(key)) {
        [Some(port), None, None] => {
            let wanted = "a whole number from 1 to 65535, without quotes";
            let whole = number(port).filter(|_| port.get_ref().is_integer());
            let whole = whole.or_else(|| reader.mistyped(port, "ready.port", wanted))?;
            let valid = u16::try_from(whole as i64).ok().filter(|port| *port != 0);
            valid.map(Ready::Port).or_else(|| {
                reader.error(
                    port.span(),
                    format!("`ready.port` is {whole}; it must be from 1 to 65535"),
                )
            })
        }
        [None, Some(url), None] => {
            let text = reader.string(url, "ready.http")?;
            HttpUrl::parse(text).map(Ready::Http).or_else(|| {
                let message = format!(
                    "`ready.http` is \"{text}\"; write a URL such as \"http://127.0.0.1:3000/\""
                );
                reader.error(url.span(), message)
            })
        }
        [None, None, Some(command)] => {
            Some(Ready::Command(reader.string(command, "ready.command")?.to_owned()))
        }
        [None, None, None] if table.keys().any(|key| nearest(key.get_ref(), &keys).is_some()) => {
            None
        }
        _ => reader
            .error(value.span(), "`ready` takes exactly one of port, http and command".to_owned()),
    }
}

fn timeout(reader: &mut Reader, value: &Value) -> Option<Duration> {
    let seconds = number(value)
        .or_else(|| reader.mistyped(value, "timeout", "a number of seconds, such as 30"))?;
    if !seconds.is_finite() || seconds <= 0.0 {
        let message = format!(
            "`timeout` is {seconds}; it must be a finite number of seconds above 0, such as 30"
        );
        return reader.error(value.span(), message);
    }
    Some(Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT_S)))
}

fn command(reader: &mut Reader, entry: &Named, services: &[&str]) -> Option<CommandRule> {
    let place = format!("[commands.{}]", entry.name);
    reader.check_keys(entry.table, &format!("in {place}"), &["match", "requires"]);
    let mut requires = Vec::new();
    for (name, at) in reader.strings(entry.table, "requires") {
        if services.contains(&name) {
            requires.push(name.to_owned());
        } else {
            let fix = nearest(name, services).map_or_else(
                || format!("add [services.{name}]"),
                |near| format!("did you mean `{near}`?"),
            );
            reader.error::<()>(at, format!("{place} requires the unknown service `{name}`; {fix}"));
        }
    }
    let (text, at) = required(reader, entry, &place, "match")?;
    let line = match shell::parse(text) {
        Ok(line) => line,
        Err(cause) => return reader.error(at, format!("`match` cannot be read: {cause}")),
    };
    // A shell shows ToolAhead one segment at a time, so each that does work is excluded by itself.
    let has_work = line.commands.iter().any(glue::is_work);
    let chosen = line.commands.iter().filter(|command| !command.words.is_empty());
    let chosen = chosen.filter(|command| !has_work || glue::is_work(command));
    let patterns: Vec<_> = chosen.map(|command| Pattern::of(text, command)).collect();
    if patterns.is_empty() {
        return reader
            .error(at, "`match` names no program; write the start of a command".to_owned());
    }
    Some(CommandRule { name: entry.name.to_owned(), text: text.to_owned(), patterns, requires })
}

fn patterns(reader: &mut Reader, table: &DeTable, key: &str) -> Vec<Pattern> {
    let texts = reader.strings(table, key).into_iter();
    texts
        .filter_map(|(text, at)| match Pattern::new(text) {
            Ok(pattern) if key == "allow" && !pattern.names_a_program() => reader.error(
                at,
                format!("\"{text}\" in `allow` is too broad; begin it with a program's name"),
            ),
            Ok(pattern) => Some(pattern),
            Err(cause) => {
                reader.error(at, format!("\"{text}\" in `{key}` cannot be used: {cause}"))
            }
        })
        .collect()
}

fn paths(reader: &mut Reader, table: &DeTable, key: &str) -> Vec<PathBuf> {
    let texts = reader.strings(table, key).into_iter();
    texts
        .filter_map(|(text, at)| match paths::fault(text, key) {
            Some(fix) => reader.error(at, format!("\"{text}\" in `{key}` cannot be used: {fix}")),
            None => Some(text.into()),
        })
        .collect()
}
