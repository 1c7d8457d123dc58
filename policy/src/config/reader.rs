//! Typed access to a TOML document that notes each problem with its line, and goes on.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Problem;

pub type Value<'t> = Spanned<DeValue<'t>>;

/// One `[section.NAME]`.
pub struct Named<'v, 'd> {
    pub name: &'v str,
    pub at: Range<usize>,
    pub table: &'v DeTable<'d>,
}

pub struct Reader<'t> {
    text: &'t str,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

/// More problems than this are not listed.
const PROBLEM_LIMIT: usize = 20;

impl<'t> Reader<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, errors: Vec::new(), warnings: Vec::new() }
    }

    /// The warnings, or the errors if there are any.
    pub fn finish(mut self) -> Result<Vec<Problem>, Vec<Problem>> {
        self.errors.sort_by_key(|problem| problem.line);
        self.warnings.sort_by_key(|problem| problem.line);
        if self.errors.is_empty() { Ok(self.warnings) } else { Err(self.errors) }
    }

    /// Notes an error. Returns `None`, for the value that could not be read.
    pub fn error<T>(&mut self, at: Range<usize>, message: String) -> Option<T> {
        if self.errors.len() < PROBLEM_LIMIT {
            self.errors.push(Problem { line: line_at(self.text.as_bytes(), at.start), message });
        }
        None
    }

    pub fn warn(&mut self, at: Range<usize>, message: String) {
        if self.warnings.len() < PROBLEM_LIMIT {
            self.warnings.push(Problem { line: line_at(self.text.as_bytes(), at.start), message });
        }
    }

    /// Reports the keys of `table` that are not `known`. One that looks like a slip is an error;
    /// others are only warned of, because files written for Python ToolAhead may hold any key.
    pub fn check_keys(&mut self, table: &DeTable, place: &str, known: &[&str]) {
        for (key, value) in table.iter().filter(|(key, _)| !known.contains(&key.get_ref().as_ref()))
        {
            let name = key.get_ref().as_ref();
            let unknown = format!("unknown key `{name}` {place}");
            let fix = match (nearest(name, known), home_of(name)) {
                (Some(near), _) => format!("did you mean `{near}`?"),
                (None, Some(home)) => format!("it belongs under {home}"),
                (None, None) if holds_a_rule(value) => {
                    format!("expected one of {}", known.join(", "))
                }
                (None, None) => {
                    self.warn(
                        key.span(),
                        format!("{unknown} is ignored; the keys are {}", known.join(", ")),
                    );
                    continue;
                }
            };
            self.error::<()>(key.span(), format!("{unknown}; {fix}"));
        }
    }

    pub fn mistyped<T>(&mut self, value: &Value, name: &str, wanted: &str) -> Option<T> {
        let found = value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.error(value.span(), format!("`{name}` is {article} {found}; it must be {wanted}"))
    }

    pub fn table<'v, 'd>(&mut self, value: &'v Value<'d>, name: &str) -> Option<&'v DeTable<'d>> {
        let table = value.get_ref().as_table();
        table.or_else(|| self.mistyped(value, name, &format!("a table, written [{name}]")))
    }

    /// A string that is not blank, trimmed.
    pub fn string<'v>(&mut self, value: &'v Value, name: &str) -> Option<&'v str> {
        match value.get_ref().as_str().map(str::trim) {
            Some("") => self.error(value.span(), format!("`{name}` is empty; give it a value")),
            Some(text) if text.contains('\0') => {
                self.error(value.span(), format!("`{name}` holds a NUL character; remove it"))
            }
            Some(text) if text.contains('\u{a0}') => self
                .error(value.span(), format!("`{name}` holds a no-break space; type a plain one")),
            Some(text) => Some(text),
            None => self.mistyped(value, name, "a string in quotes"),
        }
    }

    /// The strings of the array `table[key]`, each with its place.
    pub fn strings<'v>(&mut self, table: &'v DeTable, key: &str) -> Vec<(&'v str, Range<usize>)> {
        let Some(value) = table.get(key) else { return Vec::new() };
        let example = value.get_ref().as_str().unwrap_or("…");
        let items = (value.get_ref().as_array())
            .or_else(|| self.mistyped(value, key, &format!("an array, such as [\"{example}\"]")));
        let items = items.into_iter().flat_map(|items| items.iter());
        items
            .filter_map(|item| Some((self.string(item, &format!("{key}[]"))?, item.span())))
            .collect()
    }

    /// One of the named choices, in any letter case.
    pub fn choice<T: Copy>(
        &mut self,
        value: &Value,
        name: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let text = self.string(value, name)?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|(_, choice)| *choice).or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("\"{word}\"")).collect();
            self.error(value.span(), format!("`{name}` is \"{text}\"; use {}", words.join(" or ")))
        })
    }
}

pub fn number(value: &Value) -> Option<f64> {
    match value.get_ref() {
        DeValue::Integer(integer) => {
            i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(|whole| whole as f64)
        }
        DeValue::Float(float) => float.as_str().parse().ok(),
        _ => None,
    }
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word = word.to_lowercase();
    let scored = known
        .iter()
        .filter(|_| word.len() < 64)
        .map(|name| (strsim::osa_distance(&word, name), *name));
    scored
        .filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 2))
        .min()
        .map(|(_, name)| name)
}

/// The table of a key that is real but stands in the wrong place.
fn home_of(key: &str) -> Option<&'static str> {
    match key {
        "match" | "requires" => Some("[commands.NAME]"),
        "port" | "http" => Some("`ready`, as in ready.port = 3000"),
        "allow" | "deny" => Some("[rules]"),
        "isolation" | "secret" | "read_only" => Some("[sandbox]"),
        _ => None,
    }
}

/// Whether an unknown table was meant to exclude something.
fn holds_a_rule(value: &Value) -> bool {
    let mut entries = value.get_ref().as_table().into_iter().flat_map(|table| table.iter());
    let mut items = value.get_ref().as_array().into_iter().flat_map(|items| items.iter());
    entries.any(|(key, value)| home_of(key.get_ref()).is_some() || holds_a_rule(value))
        || items.any(holds_a_rule)
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}
