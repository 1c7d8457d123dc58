//! Comparing text, less what differs between two real runs. docs/commands.md states the rule.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use toolahead_model::Difference;

const LONGEST_EXCERPT: usize = 160;

/// They often depend on a duration, and can stand between its number and its unit.
static COLOURS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("the pattern is a constant"));

static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let unit = r" ?(ns|µs|us|ms|s|secs?|(milli-?)?seconds?|m|mins?|minutes?|h)";
    let label = r"[A-Za-z_]*([Tt]ime|[Dd]uration|[Ee]lapsed|[Ss]eed|pid|PID)[A-Za-z_]*";
    let patterns = [
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T|\b)",
        r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?|\.[0-9]+)Z?\b",
        // With its brackets, since mocha and jest print only the slow ones.
        &format!(r"[(\[]?\b([0-9]+([.,][0-9]+)?{unit} ?)+\b[)\]]?"),
        &format!(r#"\b{label}"?[=: ] *"?[0-9][0-9.:e-]*({unit}\b)?"#),
        // A rate, the number of one of Rust's threads, and ninja's count of the steps that have ended.
        r"\b[0-9.]+ ?[A-Za-z]*/s\b|' \([0-9]+\) (panicked|has)|^\[[0-9]+/[0-9]+\]",
        r"\b0x[0-9a-f]{6,}\b|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r#"/(tmp|var/folders)/[^ \t"']+"#,
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are constants")
});

/// Rules and padding stretch with the numbers between them.
fn steady(line: &str) -> String {
    let line = COLOURS.replace_all(line, "");
    let mut characters: Vec<char> = VARYING.replace_all(&line, "").trim().chars().collect();
    // One mark for each test, which may run in any order.
    if characters.iter().all(|mark| ".EFSsx".contains(*mark)) {
        characters.sort_unstable();
    }
    characters.dedup_by(|next, last| next == last && " \t=-_".contains(*last));
    characters.into_iter().collect()
}

pub fn agree(ahead: &str, real: &str) -> bool {
    ahead.lines().map(steady).eq(real.lines().map(steady))
}

/// Lines may come in any order, since parallel tests end in any.
pub fn difference(stream: &str, ahead: &[u8], real: &[u8]) -> Option<Difference> {
    if ahead == real {
        return None;
    }
    let (ahead, real) = (String::from_utf8_lossy(ahead), String::from_utf8_lossy(real));
    let sides = [("ahead:", unmatched(&ahead, &real)), ("real: ", unmatched(&real, &ahead))];
    let lines = sides.iter().map(|(_, lines)| lines.len()).max().filter(|lines| *lines > 0)?;
    let firsts = sides.iter().filter_map(|(side, lines)| {
        Some(format!("{side} {}", lines.first()?.chars().take(LONGEST_EXCERPT).collect::<String>()))
    });
    let excerpt = firsts.collect::<Vec<_>>().join("\n");
    Some(Difference::Output { stream: stream.to_owned(), lines, excerpt })
}

fn unmatched<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let mut counts: HashMap<String, isize> = HashMap::new();
    other.lines().for_each(|line| *counts.entry(steady(line)).or_default() += 1);
    let is_extra = |line: &&str| {
        let count = counts.entry(steady(line)).or_default();
        *count -= 1;
        *count < 0
    };
    text.lines().filter(is_extra).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(ahead: &str, real: &str) -> Option<Difference> {
        difference("stdout", ahead.as_bytes(), real.as_bytes())
    }

    #[test]
    fn what_two_real_runs_disagree_on_is_no_difference() {
        let pairs = [
            ("===== 2 passed in 9.98s =====", "==== 2 passed in 10.02s ====="),
            ("ok  \tpkg\t0.004s\nFinished in 1m 02s", "ok  \tpkg\t1.2s\nFinished in 58.1s"),
            ("✔ adds", "✔ adds \x1b[31m(112\x1b[2mms)\x1b[0m"),
            ("test a ... ok\ntest b ... ok\n", "test b ... ok\ntest a ... ok\n"),
            ("..F.\n[2/9] Building a.o", ".F..\n[3/9] Building a.o"),
            ("thread 'a' (24880) panicked at", "thread 'a' (328) panicked at"),
            ("Time: 00:01.797, 91.2 runs/s", "Time: 00:02.031, 1040.7 runs/s"),
            (
                "2818.600 milli-seconds, 2026-12-29T19:48:06Z",
                "90.1 milli-seconds, 2026-12-29T19:48:25Z",
            ),
            ("Duration  829ms (transform 164ms)", "Duration  1.18s (transform 1.2s)"),
            ("Time: 998 ms", "Time: 1m 2s"),
            ("Start at  23:59:58", "Start at  00:00:03"),
            (
                "<Box at 0x7f01a2b3c4d0> in /tmp/pytest-3/a",
                "<Box at 0x7fe5d6c7b8a0> in /tmp/pytest-4/a",
            ),
            (
                r#"<case time="0.01" timestamp="2026-01-02T03:04:05.6"/>"#,
                r#"<case time="0.2" timestamp="2026-01-02T03:04:09.1"/>"#,
            ),
        ];
        for (ahead, real) in pairs {
            assert_eq!(differs(ahead, real), None, "{ahead}");
        }
    }

    #[test]
    fn counts_places_and_missing_lines_are() {
        let pairs = [
            ("2 passed", "3 passed"),
            ("5 skipped", "6 skipped"),
            ("a\na\n", "a\n"),
            ("..F.", "...."),
            ("a.ts:10:15", "a.ts:12:15"),
        ];
        for (ahead, real) in pairs {
            assert!(differs(ahead, real).is_some(), "{ahead}");
        }
        let excerpt = "ahead: 1 failed\nreal:  1 passed".to_owned();
        let expected = Difference::Output { stream: "stdout".to_owned(), lines: 1, excerpt };
        assert_eq!(differs("same\n1 failed\n", "same\n1 passed\n"), Some(expected));
    }
}
