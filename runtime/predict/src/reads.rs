//! Which reads come next: learned sequences, and the files that a text names.

use serde::{Deserialize, Serialize};
use toolahead_model::reads::ReadCall;

/// The most transitions kept; the one seen longest ago goes first.
const TRANSITION_LIMIT: usize = 512;

/// What is left of a transition's weight each time that its step is followed by anything.
const DECAY: f64 = 0.7;

/// The most paths taken from one text.
const PATH_LIMIT: usize = 8;

/// Frames in here are rarely what the agent reads next.
const DEPENDENCY_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "dist-packages"];

/// Something that reads follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    TurnStart,
    Edit,
    Read(ReadCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Transition {
    from: Step,
    to: Step,
    weight: f64,
}

/// Which step followed which, across agent sessions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sequences {
    /// The one seen last is last.
    transitions: Vec<Transition>,
    #[serde(skip)]
    last: Option<Step>,
}

impl Sequences {
    pub fn observe(&mut self, step: Step) {
        let Some(from) = self.last.replace(step.clone()).filter(|from| *from != step) else {
            return;
        };
        for transition in self.transitions.iter_mut().filter(|known| known.from == from) {
            transition.weight *= DECAY;
        }
        let known = self.transitions.iter().position(|t| t.from == from && t.to == step);
        let weight = 1.0 + known.map_or(0.0, |index| self.transitions.remove(index).weight);
        self.transitions.push(Transition { from, to: step, weight });
        self.transitions.drain(..self.transitions.len().saturating_sub(TRANSITION_LIMIT));
    }

    /// The likeliest next reads, at most `length`, up to the next edit or the end of the turn.
    pub fn chain(&self, length: usize) -> Vec<ReadCall> {
        let mut chain = Vec::new();
        let mut step = self.last.as_ref();
        while chain.len() < length {
            step = step.and_then(|step| self.successor(step));
            match step {
                Some(Step::Read(call)) if !chain.contains(call) && step != self.last.as_ref() => {
                    chain.push(call.clone());
                }
                _ => break,
            }
        }
        chain
    }

    /// The step that has followed `from` more than all others together.
    fn successor(&self, from: &Step) -> Option<&Step> {
        let successors = || self.transitions.iter().filter(|known| known.from == *from);
        let total: f64 = successors().map(|known| known.weight).sum();
        successors().find(|known| known.weight > total / 2.0).map(|known| &known.to)
    }
}

/// The files of a search's first rows.
pub fn search_hits(rows: &str) -> Vec<&str> {
    let paths = rows.lines().filter_map(|row| row.split(':').next());
    // A search of one file gives rows that start with a number, and notes start with a bracket.
    distinct(paths.filter(|path| !is_number(path) && !path.starts_with("[ToolAhead]")))
}

/// The files that `output` names with a line number, the innermost frame's first.
pub fn traceback_files(output: &str) -> Vec<&str> {
    let words: Vec<&str> = words(output).collect();
    let mut frames: Vec<&str> = words
        .windows(2)
        .filter(|pair| is_file_name(pair[0]) && (pair[1] == "line" || is_number(pair[1])))
        .map(|pair| pair[0])
        .filter(|path| !path.split('/').any(|folder| DEPENDENCY_FOLDERS.contains(&folder)))
        .collect();
    if output.contains("most recent call last") {
        frames.reverse();
    }
    distinct(frames.into_iter())
}

/// The words of `commentary` that look like files, in any language.
pub fn named_files(commentary: &str) -> Vec<&str> {
    distinct(words(commentary).filter(|word| is_file_name(word)))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && !"/._-+@".contains(letter))
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| !word.is_empty())
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_file_name(word: &str) -> bool {
    let Some((_, extension)) = word.rsplit_once('.') else { return false };
    extension.starts_with(|first: char| first.is_ascii_alphabetic())
        && extension.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && word.len() < 1024
        && !["e.g", "i.e"].iter().any(|abbreviation| word.eq_ignore_ascii_case(abbreviation))
}

fn distinct<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut distinct = Vec::new();
    for path in paths {
        if distinct.len() < PATH_LIMIT && !distinct.contains(&path) {
            distinct.push(path);
        }
    }
    distinct
}

#[cfg(test)]
#[path = "reads_tests.rs"]
mod tests;
