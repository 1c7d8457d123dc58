use toolahead_model::reads::ReadFile;

use super::*;

fn file(path: &str) -> ReadCall {
    ReadCall::File(ReadFile { path: path.to_owned(), offset: 1, limit: 2000 })
}

/// The chain after `steps`, where `^` starts a turn, `!` edits and any other word reads a file.
fn chain_after(steps: &str) -> Vec<ReadCall> {
    let mut sequences = Sequences::default();
    for step in steps.split(' ') {
        sequences.observe(match step {
            "^" => Step::TurnStart,
            "!" => Step::Edit,
            path => Step::Read(file(path)),
        });
    }
    assert!(sequences.transitions.len() <= TRANSITION_LIMIT);
    sequences.chain(3)
}

#[test]
fn a_chain_follows_what_was_learned_up_to_an_edit_or_a_repeat() {
    assert_eq!(chain_after("^ a b c d ^"), ["a", "b", "c"].map(file));
    assert_eq!(chain_after("^ a b ! c ^"), ["a", "b"].map(file));
    assert_eq!(chain_after("^ a b ! c ^ x !"), [file("c")]);
    assert_eq!(chain_after("a b a b a"), [file("b")]);
    assert_eq!(chain_after("^ a b"), []);
}

#[test]
fn a_habit_outweighs_one_exception_and_a_step_with_no_habit_predicts_nothing() {
    assert_eq!(chain_after("^ a ^ a ^ a ^ b ^"), [file("a")]);
    assert_eq!(chain_after("^ a ^ a ^ a ^ b ^ b ^"), [file("b")]);
    assert_eq!(chain_after("^ a ^ b ^ c ^"), []);
}

#[test]
fn the_oldest_transitions_are_forgotten() {
    let many: Vec<_> = (0..600).map(|number| number.to_string()).collect();
    assert_eq!(chain_after(&format!("{} 0", many.join(" "))), []);
    assert_eq!(chain_after(&format!("{} 598", many.join(" "))), ["599"].map(file));
}

#[test]
fn a_searchs_rows_name_their_files_once() {
    assert_eq!(
        search_hits("a b.py:1:x\na b.py:9:y: z\nMakefile:3\nc.rs\n"),
        ["a b.py", "Makefile", "c.rs"]
    );
    assert_eq!(search_hits("12:one file\n\n[ToolAhead] cut: continue\n"), [""; 0]);
}

#[test]
fn tracebacks_name_their_files_innermost_first() {
    let python = "Traceback (most recent call last):\r\n  File \"/w/main.py\", line 3, in <module>\r\n\
        File \"/w/.venv/site-packages/x.py\", line 1\r\n  File \"/w/calc.py\", line 9\r\n    os.path.join(1.5)";
    assert_eq!(traceback_files(python), ["/w/calc.py", "/w/main.py"]);
    let others =
        "at f (/w/a.js:1:2)\n --> src/lib.rs:4:5\nb.tsx(3,5): error\n  c_test.go:12: bad; see d.md";
    assert_eq!(traceback_files(others), ["/w/a.js", "src/lib.rs", "b.tsx", "c_test.go"]);
}

#[test]
fn commentary_names_whole_files() {
    let text =
        "Ich öffne `a.tsx`, e.g. v1.2 of **pkg/a.json**, [b](./größe.py:3) and .gitignore. Done.";
    assert_eq!(named_files(text), ["a.tsx", "pkg/a.json", "./größe.py", ".gitignore"]);
}
