//! Turning a predicted check back into a whole call. Environments live here only, in memory.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use toolahead_model::{Call, Check, Origin, Outlet, Streams};
use toolahead_policy::shell::{Command, Line};
use toolahead_predict::timeout;

use super::clients::Trust;

const MOST_CALLS: usize = 256;
const MOST_LINES: usize = 32;
/// How long after a hook spoke a shell inside the agent's sandbox is taken to be the agent's.
const HOOK_MEMORY: Duration = Duration::from_secs(600);
/// After this many calls of a check with the same outlets, the next is not expected to have others.
const SETTLED: usize = 6;

/// The stream layout of a call, and its outlets.
type Wiring = (Streams, [Outlet; 2]);

/// `2>&1 | tail`.
const PIPED: Wiring = (Streams::Merged, [Outlet::Pipe; 2]);

fn wiring_of(call: &Call) -> Wiring {
    (call.streams, call.surroundings.outlets)
}

struct Made {
    call: Call,
    origin: Origin,
    /// The caller's setting at the time; what the call has beyond it is the call's own.
    setting: Option<Arc<Call>>,
    at: Instant,
    layout: Layout,
    /// Of the latest call with other outlets.
    former: Option<Wiring>,
    /// How many calls have come since that.
    alike: usize,
}

/// The streams that a check's next run is to have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Every call has merged them.
    Merged,
    /// A call had them so, and such a run can serve one that merges them too.
    Separate,
    /// That has failed.
    OfTheLastCall,
}

#[derive(Default)]
pub struct Calls {
    /// The latest of each origin, newest last.
    settings: Vec<(Origin, Arc<Call>)>,
    made: HashMap<Check, Made>,
    /// The segments of the shell call in progress.
    announced: HashMap<Check, Command>,
    lines: VecDeque<Line>,
    last_hook: Option<Instant>,
    /// The first setting came with the shell call in progress.
    is_setting_new: bool,
}

impl Calls {
    pub fn set(&mut self, setting: Call, origin: Origin, trust: Trust) {
        if trust == Trust::Owner || self.last_hook.is_some_and(|at| at.elapsed() < HOOK_MEMORY) {
            self.is_setting_new = self.settings.is_empty() && !self.announced.is_empty();
            self.settings.retain(|(other, _)| *other != origin);
            self.settings.push((origin, Arc::new(setting)));
        }
    }

    /// Returns whether one had spoken before.
    pub fn hook_spoke(&mut self) -> bool {
        self.last_hook.replace(Instant::now()).is_some()
    }

    pub fn announce(&mut self, line: Line, segments: Vec<(Check, Command)>) {
        self.announced = segments.into_iter().collect();
        self.note(line);
    }

    /// A hook saw the agent ask for this line.
    pub fn note(&mut self, line: Line) {
        self.lines.truncate(MOST_LINES - 1);
        self.lines.push_front(line);
    }

    pub fn end_announcement(&mut self) {
        self.announced.clear();
        self.is_setting_new = false;
    }

    /// Whether a hook saw the agent ask for this. A word that the shell expands stands for any.
    pub fn hook_saw(&self, argv: &[String]) -> bool {
        self.lines.iter().flat_map(|line| &line.commands).any(|command| {
            let literal = command.words.iter().take_while(|word| word.literal);
            let literal: Vec<String> = literal.map(|word| word.text.clone()).collect();
            let open_ended = literal.len() < command.words.len() && !literal.is_empty();
            let is =
                |words: &[String]| if open_ended { argv.starts_with(words) } else { argv == words };
            is(&literal) || timeout::split(&literal).is_some_and(|(_, bare)| is(bare))
        })
    }

    pub fn remember(&mut self, check: Check, call: Call, origin: Origin) {
        if self.made.len() >= MOST_CALLS
            && let Some(oldest) =
                self.made.iter().min_by_key(|(_, made)| made.at).map(|(check, _)| check.clone())
        {
            self.made.remove(&oldest);
        }
        let setting = self.setting(origin).cloned();
        let layout =
            match (self.made.get(&check).map_or(Layout::Merged, |it| it.layout), call.streams) {
                (Layout::Merged, Streams::Separate) => Layout::Separate,
                (layout, _) => layout,
            };
        let (former, alike) = match self.made.get(&check) {
            Some(last) if last.call.surroundings.outlets == call.surroundings.outlets => {
                (last.former, last.alike + 1)
            }
            last => (last.map(|it| wiring_of(&it.call)), 1),
        };
        let at = Instant::now();
        self.made.insert(check, Made { call, origin, setting, at, layout, former, alike });
    }

    /// Those of the check's last call, or else pipes.
    pub fn usual_outlets(&self, check: &Check) -> [Outlet; 2] {
        self.made.get(check).map(|it| it.call.surroundings.outlets).unwrap_or_default()
    }

    /// `call` with the other outlets that the agent's shell is likeliest to give the check.
    pub fn rewired(&self, check: &Check, call: &Call) -> Option<Call> {
        let (made, shell) = (self.made.get(check), self.setting(Origin::Shell));
        if made.map_or(shell.is_none(), |it| it.origin != Origin::Shell || it.alike >= SETTLED) {
            return None;
        }
        let wirings = [made.and_then(|it| it.former), shell.map(|it| wiring_of(it)), Some(PIPED)];
        let other = wirings.into_iter().flatten().find(|it| it.1 != call.surroundings.outlets)?;
        let mut call = call.clone();
        (call.streams, call.surroundings.outlets) = other;
        Some(self.with_output_files(call))
    }

    pub fn could_not_merge(&mut self, check: &Check) {
        self.made.get_mut(check).into_iter().for_each(|made| made.layout = Layout::OfTheLastCall);
    }

    pub fn can_make(&self, check: &Check) -> bool {
        !self.settings.is_empty() || self.made.contains_key(check)
    }

    /// Whether it could have been made before the agent's present call.
    pub fn could_make(&self, check: &Check) -> bool {
        self.made.contains_key(check) || self.can_make(check) && !self.is_setting_new
    }

    /// The call that the agent would most likely make. `streams` is the layout that history has for it.
    pub fn make(&self, check: &Check, workspace: &Path, streams: Option<Streams>) -> Option<Call> {
        let segment = self.announced.get(check).zip(self.setting(Origin::Shell));
        let mut call = match self.made.get(check) {
            Some(made) if segment.is_none() || made.origin == Origin::Shell => {
                self.in_present_setting(made)
            }
            _ => {
                let (origin, setting) = match segment {
                    Some((_, setting)) => (Origin::Shell, setting),
                    None => self.settings.last().map(|(origin, setting)| (*origin, setting))?,
                };
                let mut call = Call { argv: check.argv.clone(), ..Call::clone(setting) };
                let cwd = workspace.join(&check.dir).components().collect();
                if call.cwd != cwd {
                    call.cwd = cwd;
                    call.env.insert("PWD".to_owned(), call.cwd.to_str()?.to_owned());
                }
                call.streams = streams.filter(|_| origin == Origin::Shell).unwrap_or(call.streams);
                call
            }
        };
        if let Some((command, shell)) = segment {
            call.streams = command.streams(shell.streams);
            call.surroundings.outlets = command.outlets(shell.surroundings.outlets);
            let literal = command.assignments.iter().filter(|(_, value)| value.literal);
            call.env.extend(literal.map(|(name, value)| (name.clone(), value.text.clone())));
        }
        Some(self.with_output_files(call))
    }

    /// A call that had a pipe says nothing of the files that its shell would give it.
    fn with_output_files(&self, mut call: Call) -> Call {
        let shells = self.setting(Origin::Shell).map(|it| it.surroundings.output_files);
        for (file, usual) in
            call.surroundings.output_files.iter_mut().zip(shells.unwrap_or_default())
        {
            *file = file.or(usual);
        }
        call
    }

    /// A new agent session brings new variables; a call keeps only what it had set itself.
    fn in_present_setting(&self, made: &Made) -> Call {
        let mut call = made.call.clone();
        if made.layout == Layout::Separate {
            call.streams = Streams::Separate;
        }
        if let (Some(then), Some(now)) = (&made.setting, self.setting(made.origin))
            && !Arc::ptr_eq(then, now)
        {
            let mut env = now.env.clone();
            env.retain(|name, _| call.env.contains_key(name) || !then.env.contains_key(name));
            let is_own = |name: &str| {
                name == "PWD" || made.call.lasting_value(name) != then.lasting_value(name)
            };
            env.extend(call.env.into_iter().filter(|(name, _)| is_own(name)));
            call = Call {
                argv: call.argv,
                cwd: call.cwd,
                env,
                streams: call.streams,
                ..Call::clone(now)
            };
            call.surroundings.outlets = made.call.surroundings.outlets;
            call.surroundings.output_files = made.call.surroundings.output_files;
        }
        call
    }

    fn setting(&self, origin: Origin) -> Option<&Arc<Call>> {
        self.settings.iter().find(|(other, _)| *other == origin).map(|(_, setting)| setting)
    }
}
