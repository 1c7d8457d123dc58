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
    let unit = r"( ?((?i:ns|[µμu]s|ms|secs?|(milli-?)?seconds?|mins?|minutes?)|[smh]))";
    let span = format!(r"([0-9]+([.,][0-9]+)*{unit} ?)+\b");
    let label = r"([A-Za-z_]*([Tt]ime(stamp)?|[Dd]uration|[Ee]lapsed|[Ss]eed|_pid|Pid|PID)|pid)(_[a-z]+|Ms)?";
    let patterns = [
        // Dates and times of day. The last is JavaScript's, in milliseconds.
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T|\b)|\b[0-9]{2}:[0-9]{2} [+-][0-9]{4}\b|\b1[0-9]{12}\b",
        r"\(?[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?|\.[0-9]+)Z?\b\)?",
        // Durations as Dart, Maven, sbt, XCTest and tox have them.
        r"^[0-9]{2}:[0-9]{2} |\[[0-9]{2}:[0-9]{2} (min|h)\]| \([0-9]{2}:[0-9]{2}\)",
        r"[0-9.]+ \([0-9.]+\) seconds|\([0-9.]+=setup\[.*seconds\)",
        // As Perl's prove has them.
        r"[0-9]+ wallclock secs \(.* CPU\)",
        // With its brackets, since mocha and jest print only the slow ones.
        &format!(r"(, estimated |[(\[] *)?(< ?)?\b{span}[)\]]?"),
        &format!(r#"\b{label}"?[=: ] *"?(< )?({span}|[0-9][0-9.:e-]*({unit}\b)?)"#),
        r"\b[0-9.]+ ?[A-Za-z]*/s\b|\bMemory( used)?: +[0-9.]+ ?[KMG]B?|-test\.shuffle [0-9]+",
        // The numbers of threads, processes and workers, and ports that the kernel picks.
        r"' \([0-9]+\) (panicked|has)|^\(node:[0-9]+\)|^==[0-9]+==|\bgoroutine [0-9]+|#PID<[0-9.]+>",
        r"\[gw[0-9]+\]|(localhost|127\.0\.0\.1|\[::1\]):[3-6][0-9]{4}\b",
        // How many of the parallel steps have ended.
        r"^\[[0-9]+/[0-9]+\]|\[ *[0-9]+%\]|^ *[0-9]+/[0-9]+ Test +| \( *[0-9]+/[0-9]+\) ",
        r"\b0x[0-9a-f]{9,}\b|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r#"/(tmp|var/folders)/[^ \t"':,)]+"#,
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are constants")
});

/// The lines that cargo, nextest and vitest print only in a slow run.
static SLOW: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"has been running for over|^ *Blocking waiting for file lock|^ *SLOW \[|^ {3,}✓ .* [0-9]+ms$";
    Regex::new(pattern).expect("the pattern is a constant")
});

/// Rules and padding stretch with the numbers between them.
static STRETCHED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(=)={2,}|(-)-{2,}|(_)_{2,}|(\s)\s+").expect("the pattern is a constant")
});

fn steady(line: &str) -> String {
    let line = COLOURS.replace_all(line, "");
    let line = if SLOW.is_match(&line) { "".into() } else { VARYING.replace_all(&line, "") };
    let line = STRETCHED.replace_all(line.trim(), "$1$1$1$2$2$2$3$3$3$4");
    let mut characters: Vec<char> = line.chars().collect();
    // One mark for each test, which may run in any order.
    if characters.iter().all(|mark| ".EFSsx".contains(*mark)) {
        characters.sort_unstable();
    }
    characters.into_iter().collect()
}

/// For files, in which white space counts on a line that has nothing that varies.
pub fn agree(ahead: &str, real: &str) -> bool {
    let [ahead, real] = [ahead, real].map(|text| text.split('\n').collect::<Vec<_>>());
    let agrees = |(one, other): (&&str, &&str)| {
        one == other || VARYING.is_match(one) && steady(one) == steady(other)
    };
    ahead.len() == real.len() && ahead.iter().zip(&real).all(agrees)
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
        let line = steady(line);
        let is_empty = line.is_empty();
        let count = counts.entry(line).or_default();
        *count -= 1;
        *count < 0 && !is_empty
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
            ("2 passed in 59.10s", "2 passed in 61.23s (0:01:01)"),
            ("Time:    59.1s", "Time:    1m2.345s"),
            ("Time: 0.8 s, estimated 1 s", "Time: 1.2 s"),
            ("Duration: < 1 ms - a.dll", "Duration: 1 m 2 s - a.dll"),
            ("SUCCESS [ 59.123 s]", "SUCCESS [01:02 min]"),
            ("00:00 +3: All tests passed!", "00:01 +3: All tests passed!"),
            ("2 tests in 0.003 (0.005) seconds", "2 tests in 0.004 (0.006) seconds"),
            ("OK (1.23=setup[0.50]+cmd[0.73] seconds)", "OK (2.2=setup[1.5]+cmd[0.7] seconds)"),
            (
                "(node:4121) Warning\ngoroutine 7 [running]",
                "(node:9) Warning\ngoroutine 19 [running]",
            ),
            ("[gw0] [ 50%] PASSED a\n1/3 Test #1: b", "[gw1] [100%] PASSED a\n2/3 Test #1: b"),
            (" ✓ a.ts (1 test) 290ms", " ✓ a.ts (1 test) 315ms\n   ✓ adds  312ms"),
            ("Time: 00:00.012, Memory: 6.00 MB", "Time: 00:01.012, Memory: 8.00 MB"),
            ("0 wallclock secs ( 0.02 usr = 0.02 CPU)", "1 wallclock secs ( 0.10 usr = 0.10 CPU)"),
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
    fn in_a_file_white_space_counts() {
        assert!(agree("<a generated=\"1767323045123\">\n", "<a generated=\"1767323049456\">\n"));
        for other in ["if a:\n  b\n", "if a:\r\nb\r\n", "if a:\nb"] {
            assert!(!agree("if a:\nb\n", other), "{other:?}");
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
            ("/tmp/w/a.py:10: error", "/tmp/w/a.py:12: error"),
            ("RuntimeError: 3 rows", "RuntimeError: 4 rows"),
            ("timeout: 1000", "timeout: 2000"),
            ("got 0xdeadbeef", "got 0xcafebabe"),
            ("assert a == b", "assert a = b"),
        ];
        for (ahead, real) in pairs {
            assert!(differs(ahead, real).is_some(), "{ahead}");
        }
        let excerpt = "ahead: 1 failed\nreal:  1 passed".to_owned();
        let expected = Difference::Output { stream: "stdout".to_owned(), lines: 1, excerpt };
        assert_eq!(differs("same\n1 failed\n", "same\n1 passed\n"), Some(expected));
    }
}
