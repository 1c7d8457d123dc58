//! Rules that stop a call. Each comes with the words that tell why.

use std::path::Path;

use regex::Regex;
use toolahead_model::printable;
use toolahead_policy::family;
use toolahead_policy::shell::{self, Sink, Source};
use toolahead_tools::Access;

use super::paths::{self, PathRule};

#[derive(Default)]
pub struct Limits {
    pub paths: Vec<PathRule>,
    /// For every call of these tools.
    pub tools: Vec<(&'static [&'static str], String)>,
    /// Regular expressions for the words of a command.
    pub commands: Vec<(String, String)>,
}

impl Limits {
    pub fn on_tool(&self, tool: &str) -> Option<String> {
        self.tools.iter().find(|(tools, _)| tools.contains(&tool)).map(|(_, why)| why.clone())
    }

    pub fn on_path(&self, path: &Path, access: Access) -> Option<String> {
        self.paths.iter().find(|rule| rule.stops(path, access)).map(|rule| rule.why.clone())
    }

    pub fn on_line(&self, line: &str, root: &Path) -> Option<String> {
        shell::parse(line).ok()?.commands.iter().find_map(|command| {
            let words: Vec<&str> = command.words.iter().map(AsRef::as_ref).collect();
            let dir = root.join(command.dir.as_deref().unwrap_or(Path::new("")));
            let by_path = |word: &str, access| {
                let why = self.on_path(&paths::real(&dir.join(word)), access)?;
                Some(format!("it names {}, and {why}", printable(word)))
            };
            // A filter may be given a file to print, and a redirection writes one.
            let mut read = words.iter().skip(1).filter(|_| command.stdin == Source::Pipe);
            let mut written = [&command.stdout, &command.stderr].into_iter();
            (family::layers(&words).into_iter().find_map(|argv| self.on_argv(argv, root)))
                .or_else(|| read.find_map(|word| by_path(word, Access::Read)))
                .or_else(|| {
                    written.find_map(|sink| match sink {
                        Sink::File(word) => by_path(&word.text, Access::Write),
                        _ => None,
                    })
                })
        })
    }

    fn on_argv(&self, argv: &[&str], root: &Path) -> Option<String> {
        let by_name = [&[shell::base_name(argv[0])], &argv[1..]].concat();
        let is_match =
            |regex: Regex| regex.is_match(&argv.join(" ")) || regex.is_match(&by_name.join(" "));
        let mut rules = self.commands.iter();
        let found = rules.find(|(regex, _)| Regex::new(regex).is_ok_and(is_match));
        found.map(|(_, why)| why.clone()).or_else(|| self.on_line(shell::line_of(argv)?, root))
    }
}
