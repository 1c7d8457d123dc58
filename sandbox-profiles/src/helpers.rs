//! The helper daemons of `helpers.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toolahead_model::{Environment, Taint};

use crate::wildcards::matches_name;

/// A daemon to which a tool hands its work. The data file says what each list means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Helper {
    pub name: String,
    pub daemons: Vec<String>,
    pub clients: Vec<String>,
    pub except: Vec<String>,
    pub address: Vec<String>,
    pub ports: Vec<String>,
    pub state: Vec<String>,
    pub announces: Vec<String>,
    pub lists_processes: bool,
    pub remedy: String,
}

/// What a process is to a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Daemon,
    Client,
    Stranger,
}

/// A path that an entry of `address` or `state` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HelperPath {
    /// The helper's place among those of the profile.
    pub helper: usize,
    pub is_address: bool,
}

/// A process's command line, as patterns see it.
#[derive(Clone, Debug, Default)]
pub struct CommandLine(Vec<u8>);

impl CommandLine {
    /// From the content of its `cmdline` in /proc.
    pub fn new(cmdline: &[u8]) -> Self {
        let mut words = cmdline.strip_suffix(b"\0").unwrap_or(cmdline).split(|byte| *byte == 0);
        let program = words.next().and_then(|path| path.rsplit(|byte| *byte == b'/').next());
        Self(program.into_iter().chain(words).collect::<Vec<_>>().join(&b' '))
    }

    pub(crate) fn matches(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| matches_name(pattern.as_bytes(), &self.0))
    }
}

impl Helper {
    pub fn built_in() -> Vec<Self> {
        let tables: BTreeMap<String, Self> = toml::from_str(include_str!("../helpers.toml"))
            .expect("helpers.toml is checked by a test");
        tables.into_iter().map(|(name, helper)| Self { name, ..helper }).collect()
    }

    /// Whether a run may have one of its own.
    pub fn can_be_private(&self) -> bool {
        !self.clients.is_empty()
    }

    pub fn role_of(&self, command: &CommandLine) -> Role {
        let role = if command.matches(&self.daemons) {
            Role::Daemon
        } else if command.matches(&self.clients) {
            Role::Client
        } else {
            return Role::Stranger;
        };
        if self.can_be_private() && !command.matches(&self.except) { role } else { Role::Stranger }
    }

    pub fn has_port(&self, port: u16, env: &Environment) -> bool {
        let mut numbers = self.ports.iter().filter_map(|entry| match entry.strip_prefix('$') {
            Some(name) => env.get(name),
            None => Some(entry),
        });
        numbers.any(|number| number.parse() == Ok(port))
    }

    /// The taint of a run that depends on the live helper.
    pub fn taint(&self, reason: impl std::fmt::Display) -> Taint {
        let remedy = match self.remedy.as_str() {
            "" => String::new(),
            remedy => format!(". For a hit, {remedy}"),
        };
        Taint::Helper(format!("{}{remedy} ({reason})", self.name))
    }

    pub(crate) fn paths(&self, helper: usize) -> impl Iterator<Item = (HelperPath, &String)> {
        [(true, &self.address), (false, &self.state)].into_iter().flat_map(
            move |(is_address, list)| {
                list.iter().map(move |entry| (HelperPath { helper, is_address }, entry))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built_in(name: &str) -> Helper {
        Helper::built_in().into_iter().find(|helper| helper.name == name).unwrap()
    }

    #[test]
    fn a_command_that_asks_about_the_helper_is_no_client() {
        let gradle = "/jdk/bin/java -Xmx64m -Dorg.gradle.appname=gradlew -jar gradle-wrapper.jar";
        for (helper, line, role) in [
            ("sccache", "/usr/bin/sccache", Role::Daemon),
            ("sccache", "sccache /usr/bin/cc -c a.c", Role::Client),
            ("sccache", "sccache --show-stats", Role::Stranger),
            ("sccache", "cat /usr/bin/sccache", Role::Stranger),
            ("watchman", "node /w/node_modules/.bin/jest --ci", Role::Client),
            ("watchman", "watchman watch-list", Role::Stranger),
            ("gradle", &format!("{gradle} check"), Role::Client),
            ("gradle", &format!("{gradle} --status"), Role::Stranger),
            ("dotnet", "dotnet build", Role::Client),
            ("dotnet", "dotnet build-server shutdown", Role::Stranger),
            ("nx", "node /w/node_modules/.bin/nx run a:test", Role::Stranger),
        ] {
            let command = CommandLine::new(format!("{}\0", line.replace(' ', "\0")).as_bytes());
            assert_eq!(built_in(helper).role_of(&command), role, "{line}");
        }
    }

    #[test]
    fn a_port_may_come_from_a_variable() {
        let env = Environment::from([("SCCACHE_SERVER_PORT".to_owned(), "5000".to_owned())]);
        let has = [4226, 5000, 5001].map(|port| built_in("sccache").has_port(port, &env));
        assert_eq!(has, [true, true, false]);
    }

    #[test]
    fn each_names_a_way_to_do_without() {
        for helper in Helper::built_in() {
            assert!(helper.taint("x").to_string().contains("For a hit, "), "{}", helper.name);
        }
    }
}
