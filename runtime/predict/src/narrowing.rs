//! Reruns of the one test that failed, in the forms that the agent has used for that.

use serde::{Deserialize, Serialize};
use toolahead_model::Check;

use crate::template::Filled;

const MOST_FORMS: usize = 4;
const DECAY: f32 = 0.9;
/// The chance of a form that was used once and has not been tried on another failure.
const FIRST_CHANCE: f32 = 0.5;
const LONGEST_NAME: usize = 200;

/// A failed test as its runner names it. It only ever steers a guess.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedTest {
    file: Option<String>,
    name: Option<String>,
}

impl FailedTest {
    /// The first that the output of pytest, go, cargo, rspec, jest or vitest reports.
    pub fn find(output: &str) -> Option<Self> {
        output.lines().find_map(|line| {
            let (file, name) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["FAILED", id, ..] => {
                    id.split_once("::").map(|(it, name)| (Some(it), Some(name)))?
                }
                ["---", "FAIL:", name, ..] | ["test", name, "...", "FAILED"] => (None, Some(name)),
                ["rspec", place, "#", ..] => (Some(place.trim_start_matches("./")), None),
                ["FAIL", file, ..] if file.contains(".test.") || file.contains(".spec.") => {
                    (Some(file), None)
                }
                _ => return None,
            };
            let is_plain = |text: &&str| {
                (3..LONGEST_NAME).contains(&text.len())
                    && !text.starts_with('-')
                    && text.chars().all(|c| c.is_alphanumeric() || "_-./:[]".contains(c))
            };
            let found = Self { file: file.map(Into::into), name: name.map(Into::into) };
            file.into_iter().chain(name).all(|text| is_plain(&text)).then_some(found)
        })
    }
}

/// A check, and the parts of a failed test that it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Form {
    example: Check,
    named: FailedTest,
    /// Which of the [`spellings`] of the test's name it has.
    #[serde(default)]
    spelling: usize,
    /// Decayed counts of the failures that it gave a check for, and of those that the check followed.
    tried: f32,
    followed: f32,
}

/// The most recently used comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Narrowings(Vec<Form>);

impl Narrowings {
    pub fn fill(&self, failed: &FailedTest) -> impl Iterator<Item = Filled> {
        self.0.iter().filter_map(|form| {
            Some(Filled {
                check: form.fill(failed)?,
                example: form.example.clone(),
                chance: ((form.followed + FIRST_CHANCE) / (form.tried + 1.0)).min(1.0),
            })
        })
    }

    /// `check` is the first of its program that was called after the failure.
    pub fn learn(&mut self, check: &Check, failed: &FailedTest) {
        let is_named = |part: &&str| check.argv[1..].iter().any(|word| word.contains(part));
        let mut names = failed.name.iter().flat_map(|name| spellings(name)).enumerate();
        let (spelling, name) = names.find(|(_, name)| is_named(name)).unzip();
        let file = failed.file.as_deref().filter(is_named);
        let mut used = Form {
            example: check.clone(),
            named: FailedTest { file: file.map(Into::into), name: name.map(Into::into) },
            spelling: spelling.unwrap_or(0),
            tried: 0.0,
            followed: 0.0,
        };
        self.0.retain_mut(|form| {
            let Some(filled) = form.fill(failed) else { return true };
            (form.tried, form.followed) = (form.tried * DECAY + 1.0, form.followed * DECAY);
            if filled == *check {
                (used.tried, used.followed) = (form.tried, form.followed + 1.0);
            }
            filled != *check
        });
        if used.named != FailedTest::default() {
            self.0.insert(0, used);
            self.0.truncate(MOST_FORMS);
        }
    }
}

impl Form {
    fn fill(&self, failed: &FailedTest) -> Option<Check> {
        let mut check = self.example.clone();
        let name =
            failed.name.as_deref().and_then(|name| spellings(name).get(self.spelling).copied());
        // The last place, and the name first, since `test_add` also occurs in `test_add.py`.
        for (old, new) in [(&self.named.name, name), (&self.named.file, failed.file.as_deref())] {
            let Some(old) = old else { continue };
            let mut words = check.argv.iter_mut().skip(1).rev();
            let (at, word) = words.find_map(|word| Some((word.rfind(old)?, word)))?;
            word.replace_range(at..at + old.len(), new?);
        }
        Some(check)
    }
}

/// A test's whole name, the same without its parameters, and its last part.
fn spellings(name: &str) -> [&str; 3] {
    let bare = name.split('[').next().unwrap_or(name);
    [name, bare, bare.rsplit("::").next().unwrap_or(bare)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(line: &str) -> Check {
        Check { dir: String::new(), argv: line.split(' ').map(str::to_owned).collect() }
    }

    #[test]
    fn the_next_failure_gets_the_form_of_the_last_rerun() {
        let runners = [
            (
                "FAILED t/test_NAME.py::test_NAME - assert 1 == 2",
                "pytest t/test_NAME.py::test_NAME -x",
            ),
            ("FAILED t/test_x.py::test_NAME", "pytest -k test_NAME"),
            ("    --- FAIL: TestNAME (0.00s)", "go test ./... -run ^TestNAME$"),
            ("test calc::NAME ... FAILED", "cargo test calc::NAME"),
            ("test calc::tests::NAME_works ... FAILED", "cargo test NAME_works"),
            ("FAILED t/x.py::TestSums::test_NAME", "pytest -k test_NAME"),
            ("FAILED t/x.py::test_NAME[1-2]", "pytest t/x.py::test_NAME"),
            ("rspec ./spec/NAME_spec.rb:12 # adds", "rspec spec/NAME_spec.rb:12"),
            (" FAIL  src/NAME.test.ts > adds", "npx vitest run src/NAME.test.ts"),
        ];
        for (line, rerun) in runners {
            let failed =
                |name| FailedTest::find(&format!("noise\r\n{}\r\n", line.replace("NAME", name)));
            let mut forms = Narrowings::default();
            forms.learn(&check(&rerun.replace("NAME", "add")), &failed("add").unwrap());
            let guesses: Vec<_> = forms.fill(&failed("sub").unwrap()).map(|it| it.check).collect();
            assert_eq!(guesses, [check(&rerun.replace("NAME", "sub"))]);
        }
    }

    #[test]
    fn a_form_that_the_agent_has_dropped_fades_and_output_gives_no_options() {
        let failed = FailedTest::find("--- FAIL: TestAdd").unwrap();
        let mut forms = Narrowings::default();
        forms.learn(&check("go test -run TestAdd"), &failed);
        (0..4).for_each(|_| forms.learn(&check("go test"), &failed));
        assert!(forms.fill(&failed).map(|it| it.chance).sum::<f32>() < 0.15);
        assert_eq!(FailedTest::find("--- FAIL: -exec=sh\n--- FAIL: $(id)"), None);
    }
}
