//! The forms of shell in which a function passes for the program of its name. All others, known or
//! not, count as forms that could tell.

use std::collections::BTreeSet;

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound,
    IoFileRedirectTarget as Target, IoRedirect,
};

use super::{NESTING_LIMIT, Word, base_name, walk, word};
use crate::glue::only_filters;

/// The built-ins and reserved words of bash and zsh.
const BUILT_INS: &str = "- . : [ alias autoload bg bind bindkey break builtin bye caller cd chdir \
    command compadd comparguments compcall compctl compdescribe compfiles compgen compgroups \
    complete compopt compquote compset comptags comptry compvalues continue coproc declare dirs \
    disable disown echo echotc echoti emulate enable end eval exec exit export false fc fg float \
    foreach function functions getln getopts hash help history integer jobs kill let limit local \
    log logout mapfile nocorrect noglob popd print printf private pushd pushln pwd r read readarray \
    readonly rehash repeat return sched select set setopt shift shopt source suspend test time \
    times trap true ttyctl type typeset ulimit umask unalias unfunction unhash unlimit unset \
    unsetopt vared wait whence where which zcompile zformat zle zmodload zparseopts zregexparse zstyle";

/// Those that neither look at functions nor change how one runs.
const BLIND_BUILT_INS: &str = ": [ cd echo exit false popd pushd pwd test true umask";

/// Variables that show the shell's functions, or that act on the shell or on ToolAhead's own binary.
const TELLING_NAMES: &str = "_ ARGV0 EGID EUID FUNCNAME FUNCNEST GID POSIXLY_CORRECT SHELLOPTS SHLVL \
    STTY UID USERNAME argv commands funcstack functions options path status";
const TELLING_PREFIXES: [&str; 6] = ["BASH", "ZSH", "LD_", "DYLD_", "TOOLAHEAD", "__toolahead"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    Zsh,
}

pub fn is_built_in(name: &str) -> bool {
    is_among(BUILT_INS, name)
}

/// The programs that `line` calls, if it does the same with a function in place of each of `wrapped`.
pub fn unaffected(line: &str, dialect: Dialect, wrapped: &[&str]) -> Option<BTreeSet<String>> {
    // The parser panics on some input.
    let check = || {
        let programs = BTreeSet::new();
        let mut forms = Forms { dialect, wrapped, programs, nounset: false, expands_late: false };
        forms.line(line, 0)?;
        (!forms.nounset || !forms.expands_late).then_some(forms.programs)
    };
    std::panic::catch_unwind(check).ok()?
}

/// Each step gives `None` for a form that is not known to be unaffected.
struct Forms<'a> {
    dialect: Dialect,
    wrapped: &'a [&'a str],
    programs: BTreeSet<String>,
    nounset: bool,
    /// A program's assignments and redirections are expanded in its own process, and a function's in
    /// the shell. Under `set -u`, an error in one ends the one or the other.
    expands_late: bool,
}

impl Forms<'_> {
    fn line(&mut self, text: &str, depth: usize) -> Option<()> {
        let program = walk::program(text).ok().filter(|_| depth < NESTING_LIMIT)?;
        program.complete_commands.iter().try_for_each(|list| self.list(list, depth))
    }

    fn list(&mut self, list: &ast::CompoundList, depth: usize) -> Option<()> {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            // `$!` would name a subshell, and killing that would leave the program running.
            require(matches!(separator, ast::SeparatorOperator::Sequence))?;
            let later = chain.additional.iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
            for pipeline in [&chain.first].into_iter().chain(later) {
                require(pipeline.timed.is_none())?;
                self.pipeline(&pipeline.seq, depth)?;
            }
        }
        Some(())
    }

    /// A replay prints while it can still be rolled back, so its readers must keep off the files.
    fn pipeline(&mut self, stages: &[ast::Command], depth: usize) -> Option<()> {
        let mut follows_replay = false;
        for stage in stages {
            let earlier = std::mem::take(&mut self.programs);
            self.command(stage, depth)?;
            require(!follows_replay || is_filter(stage))?;
            follows_replay |= self.programs.iter().any(|it| self.wrapped.contains(&it.as_str()));
            self.programs.extend(earlier);
        }
        Some(())
    }

    fn command(&mut self, command: &ast::Command, depth: usize) -> Option<()> {
        let (compound, redirects) = match command {
            ast::Command::Simple(simple) => return self.simple(simple, depth),
            ast::Command::Compound(compound, redirects) => (compound, redirects),
            _ => return None,
        };
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(redirect, depth)?;
        }
        let lists = match compound {
            Compound::BraceGroup(group) => vec![&group.list],
            Compound::Subshell(inner) => vec![&inner.list],
            Compound::WhileClause(it) | Compound::UntilClause(it) => vec![&it.0, &it.1.list],
            Compound::ForClause(clause) => {
                require(is_settable(&clause.variable_name))?;
                clause
                    .values
                    .as_ref()?
                    .iter()
                    .try_for_each(|it| self.word(&it.value, depth).map(drop))?;
                vec![&clause.body.list]
            }
            Compound::IfClause(clause) => {
                let others = clause.elses.iter().flatten();
                let others = others.flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(others).collect()
            }
            _ => return None,
        };
        lists.into_iter().try_for_each(|list| self.list(list, depth))
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, depth: usize) -> Option<()> {
        let (mut words, mut late) = (Vec::new(), Vec::new());
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(_, whole) => {
                    let (name, value) = whole.value.split_once('=')?;
                    require(is_settable(name))?;
                    late.push(self.word(value, depth)?);
                }
                Item::IoRedirect(redirect) => late.extend(self.redirect(redirect, depth)?),
                _ => return None,
            }
        }
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::Word(it) | Item::AssignmentWord(_, it) => {
                    words.push(self.word(&it.value, depth)?)
                }
                Item::IoRedirect(redirect) => late.extend(self.redirect(redirect, depth)?),
                Item::ProcessSubstitution(..) => return None,
            }
        }
        let Some(program) = &simple.word_or_name else { return Some(()) };
        let program = self.word(&program.value, depth)?;
        if program.literal && is_built_in(&program.text) {
            return self.built_in(&program.text, &words);
        }
        // No function has a name such as `~/bin/x` or `$DIR/x`, but `$X` may be any built-in.
        require(program.literal || program.text.contains('/') && !program.text.contains("$("))?;
        if self.wrapped.contains(&program.text.as_str()) {
            self.expands_late |= late.iter().any(|word| !word.literal);
            // In zsh, a glob without a match fails a program alone, but a function's whole line.
            let is_glob = |word: &Word| {
                !word.literal && word.text.replace("$?", "").contains(['*', '?', '['])
            };
            require(self.dialect == Dialect::Bash || !words.iter().chain(&late).any(is_glob))?;
        }
        self.programs.extend(Some(program.text).filter(|_| program.literal));
        Some(())
    }

    fn built_in(&mut self, name: &str, words: &[Word]) -> Option<()> {
        let mut texts = words.iter().map(|word| word.text.as_str());
        require(match name {
            "printf" => !texts.next()?.starts_with('-'),
            "export" | "unset" => {
                !words.is_empty()
                    && texts.all(|text| text.split('=').next().is_some_and(is_settable))
            }
            "source" | "." => base_name(texts.next()?) == "activate",
            "set" => {
                let is_known = |text: &str| match text.strip_prefix(['-', '+']) {
                    Some(letters) => letters.chars().all(|letter| "euo".contains(letter)),
                    None => ["pipefail", "errexit", "nounset"].contains(&text),
                };
                self.nounset |= texts.clone().any(|text| text.contains('u'));
                !words.is_empty() && texts.all(is_known)
            }
            _ => is_among(BLIND_BUILT_INS, name),
        })
    }

    /// The word that is expanded for it, if any.
    fn redirect(&mut self, redirect: &IoRedirect, depth: usize) -> Option<Option<Word>> {
        match redirect {
            IoRedirect::File(_, _, Target::Filename(word))
            | IoRedirect::OutputAndError(word, _)
            | IoRedirect::HereString(_, word) => self.word(&word.value, depth).map(Some),
            IoRedirect::File(_, _, Target::Fd(_)) => Some(None),
            // Not `>&-`: our binary would find the descriptor closed and open it again.
            IoRedirect::File(_, _, Target::Duplicate(word)) => {
                word.value.parse::<u8>().ok().map(|_| None)
            }
            IoRedirect::HereDocument(_, document) => (!document.requires_expansion
                || !document.doc.value.contains(['$', '`']))
            .then_some(None),
            IoRedirect::File(_, _, Target::ProcessSubstitution(..)) => None,
        }
    }

    fn word(&mut self, raw: &str, depth: usize) -> Option<Word> {
        let (word, substitutions) = word::read(raw).ok()?;
        let mut rest = word.text.clone();
        for line in &substitutions {
            self.line(line, depth + 1)?;
            rest = rest.replace(&format!("$({line})"), "").replace(&format!("`{line}`"), "");
        }
        // In quotes a bracket is text, and outside them a qualifier of zsh's that may run code.
        let is_quoted = raw.starts_with('"') && raw.ends_with('"') && raw.matches('"').count() == 2;
        let is_known =
            (is_quoted || !rest.contains('(')) && rest.split('$').skip(1).all(is_plain_expansion);
        (word.literal || is_known).then_some(word)
    }
}

/// A command in its words would run beside the replay too.
fn is_filter(stage: &ast::Command) -> bool {
    let ast::Command::Simple(simple) = stage else { return false };
    let text = simple.to_string();
    simple.word_or_name.as_ref().is_some_and(|program| only_filters(&program.value))
        && !text.contains("$(")
        && !text.contains('`')
}

/// Whether what follows a `$` is `?`, `NAME`, `{NAME}`, `{NAME[0]}` or `{NAME:-…}`.
fn is_plain_expansion(text: &str) -> bool {
    let inner = text.strip_prefix('{');
    let start = inner.unwrap_or(text);
    let rest = start.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_closed = inner.is_none()
        || ["}", ":-", "[0]}", "[1]}", "[@]}"].iter().any(|it| rest.starts_with(it));
    text.starts_with('?') || is_closed && is_ordinary(&start[..start.len() - rest.len()])
}

fn is_ordinary(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !is_among(TELLING_NAMES, name)
        && !TELLING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Under another HOME, our binary would make its state there.
fn is_settable(name: &str) -> bool {
    is_ordinary(name) && name != "HOME"
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
