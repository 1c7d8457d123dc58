//! Checks that name what was just edited, and so say what follows an edit of another file.

use serde::{Deserialize, Serialize};
use toolahead_model::Check;

use crate::edited::{Edited, named_path, split, subject};
use crate::shape::is_selector;

const MOST_TEMPLATES: usize = 16;
const DECAY: f32 = 0.9;
/// The chance of a template that has not been tried on a second file.
const FIRST_CHANCE: f32 = 0.1;

/// A check, and the file whose edit it followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Template {
    example: Check,
    edited: Edited,
    /// Decayed counts of the rounds that it gave a check for, and of those that held the check.
    tried: f32,
    followed: f32,
}

/// The check that a template gives for the latest edit.
#[derive(Clone, Debug)]
pub(crate) struct Filled {
    pub check: Check,
    pub example: Check,
    pub chance: f32,
}

/// The most recently followed comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Templates(Vec<Template>);

impl Templates {
    pub fn fill(&self, edited: &Edited) -> impl Iterator<Item = Filled> {
        self.0.iter().filter_map(|template| {
            Some(Filled {
                check: template.fill(edited).filter(|check| *check != template.example)?,
                example: template.example.clone(),
                chance: (template.followed + FIRST_CHANCE) / (template.tried + 1.0),
            })
        })
    }

    /// The first check after an edit has been called.
    pub fn open_round(&mut self, edited: &Edited) {
        for template in &mut self.0 {
            if template.fill(edited).is_some_and(|check| check != template.example) {
                template.tried = template.tried * DECAY + 1.0;
                template.followed *= DECAY;
            }
        }
    }

    /// Credits the template that gave `check`, or learns one from it.
    pub fn credit(&mut self, check: &Check, edited: &Edited) {
        let mut called =
            Template { example: check.clone(), edited: edited.clone(), tried: 0.0, followed: 0.0 };
        let gives = |template: &Template| template.fill(edited).as_ref() == Some(check);
        if let Some(place) = self.0.iter().position(gives) {
            let known = self.0.remove(place);
            called.tried = known.tried;
            called.followed = known.followed + f32::from(u8::from(known.example != *check));
        }
        if gives(&called) {
            self.0.insert(0, called);
            self.0.truncate(MOST_TEMPLATES);
        }
    }
}

impl Template {
    fn fill(&self, edited: &Edited) -> Option<Check> {
        let Check { dir, argv } = &self.example;
        // The names of tests mean nothing in another file.
        if edited.extension() != self.edited.extension() || argv.iter().any(|it| is_selector(it)) {
            return None;
        }
        let (then, now) = (self.edited.below(dir)?, edited.below(dir)?);
        let same_role = edited.is_test() == self.edited.is_test();
        let (place, word) = argv.iter().enumerate().skip(1).find_map(|(place, word)| {
            let named = named_path(word);
            let (folder, name) = split(named);
            let new = if named.is_empty() || word.starts_with('-') || word.contains("::") {
                return None;
            } else if named == then {
                same_role.then(|| now.to_owned())?
            } else if named == split(then).0 {
                split(now).0.to_owned()
            } else if name.contains('.') && subject(name) == subject(split(then).1) {
                let (old, new) = (subject(name), subject(split(now).1));
                let (prefix, rest) = name.split_at(if name.starts_with("test_") { 5 } else { 0 });
                let name = format!("{prefix}{}", rest.replacen(old, new, 1));
                let folder = if folder == split(then).0 { split(now).0 } else { folder };
                if folder.is_empty() { name } else { format!("{folder}/{name}") }
            } else {
                return None;
            };
            Some((place, word.replacen(named, &new, 1)))
        })?;
        let mut check = self.example.clone();
        check.argv[place] = word;
        (!check.argv[place].is_empty() && !check.argv[place].starts_with('-')).then_some(check)
    }
}

#[cfg(test)]
#[path = "template_tests.rs"]
mod tests;
