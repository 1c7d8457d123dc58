use std::path::Path;

use super::*;

fn commands(line: &str) -> Vec<Command> {
    parse(line).unwrap_or_else(|cause| panic!("{line}: {cause}")).commands
}

fn programs(line: &str) -> Vec<String> {
    commands(line).iter().filter_map(|command| command.program().map(str::to_owned)).collect()
}

#[test]
fn a_chain_falls_into_its_commands() {
    let found = commands("cd tests && FOO='a b' pytest -k 'a b' 2>&1 | tail -5 || true; x &\ny");
    let shape: Vec<_> = found.iter().map(|c| (c.before, c.stage, c.stages, c.background)).collect();
    let expected = [
        (Operator::Start, 0, 1, false),
        (Operator::And, 0, 2, false),
        (Operator::Pipe, 1, 2, false),
        (Operator::Or, 0, 1, false),
        (Operator::Sequence, 0, 1, true),
        (Operator::Sequence, 0, 1, false),
    ];
    assert_eq!(shape, expected);
    assert_eq!(found[1].argv().unwrap(), ["pytest", "-k", "a b"]);
    assert_eq!(found[1].assignments, [("FOO".into(), Word { text: "a b".into(), literal: true })]);
    assert_eq!(found[1].dir.as_deref(), Some(Path::new("tests")));
}

/// `plain` decides what may run unconfined, so real shells are the reference.
#[test]
fn literal_words_are_what_a_shell_passes() {
    let pieces = [
        "a", "é", "'b c'", "\"d e\"", "''", "\\ ", "\\\\", "\"\\\"\"", "\"\\n\"", "'\\'",
        "\"\\$x\"", "'$x'", "=", "\\*", "'*'", "{", "}", ",", "[", "]", "#", "~", "!", "$", "\\\n",
        "\"\\\n\"", "'\n'", "x=", ":", "/", "\r",
    ];
    let pairs = pieces.iter().flat_map(|first| pieces.map(|second| format!("{first}{second}")));
    let words = pairs.flat_map(|pair| ["", "}", "~", "'z'"].map(|last| format!("{pair}{last}")));
    let (mut script, mut expected) = (String::new(), Vec::new());
    for line in words.map(|word| format!("printf '%s\\0' {word} end")) {
        if let Some(argv) =
            parse(&line).ok().and_then(|line| line.plain()).filter(|argv| argv.len() > 2)
        {
            script += &format!("{line}\n");
            expected.extend(argv.into_iter().skip(2).map(|word| (line.clone(), word)));
        }
    }
    assert!(expected.len() > 5000, "{}", expected.len());
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), script).unwrap();
    for shell in ["sh", "bash"] {
        let output = std::process::Command::new(shell)
            .arg("a")
            .current_dir(&folder)
            .env("HOME", "/h")
            .output()
            .unwrap();
        let passed = String::from_utf8(output.stdout).unwrap();
        let mut passed = passed.split('\0');
        for (line, word) in &expected {
            assert_eq!(passed.next(), Some(word.as_str()), "{shell}: {line:?}");
        }
    }
}

#[test]
fn only_a_bare_literal_command_is_plain() {
    for line in
        ["go test -run='^A$' ./...", " pytest  a=b \n", "pytest # all", "pytest;", "find {} ["]
    {
        assert!(parse(line).unwrap().plain().is_some(), "{line}");
    }
    for line in [
        "",
        "A=1 pytest",
        "pytest 2>&1",
        "pytest &",
        "! pytest",
        "time pytest",
        "(pytest)",
        "a; b",
        "a\nb",
        "a | b",
        "pytest *.py",
        "pytest t[12]",
        "pytest {a,b}",
        "pytest ~/t",
        "pytest $T",
        "pytest \"$T\"",
        "pytest `a`",
        "pytest $(a)",
        "pytest $'a'",
        "pytest <(a)",
        "pytest $((1))",
        "f() { a; }",
        "[[ a ]]",
    ] {
        assert_eq!(parse(line).unwrap().plain(), None, "{line}");
    }
}

#[test]
fn the_directory_follows_cd_within_its_shell() {
    for (line, dir) in [
        ("x", Some("")),
        ("cd a/ && cd ./b/../c; x", Some("a/c")),
        ("cd a; cd ../..; x", Some("..")),
        ("cd $D; cd -- '/w/a b'; x", Some("/w/a b")),
        ("(cd a); cd b | cat; cd c & x", Some("")),
        ("{ cd a; }; (cd b && x)", Some("a/b")),
        ("cd $D; x", None),
        ("cd; x", None),
        ("cd -; x", None),
        ("if t; then cd a; fi; x", None),
    ] {
        assert_eq!(commands(line).pop().unwrap().dir.as_deref(), dir.map(Path::new), "{line}");
    }
}

#[test]
fn redirections_apply_in_order() {
    use Streams::{Merged, Separate};
    for (line, from_merged, from_separate) in [
        ("x", Merged, Separate),
        ("x 2>&1", Merged, Merged),
        ("x | y", Separate, Separate),
        ("x 2>&1 | y", Merged, Merged),
        ("x |& y", Merged, Merged),
        ("x >log 2>&1", Merged, Merged),
        ("x 2>&1 >log", Separate, Separate),
        ("x &>log", Merged, Merged),
        ("x >&log", Merged, Merged),
        ("x 2>/dev/null", Separate, Separate),
        ("{ x; } 2>&1 | y", Merged, Merged),
    ] {
        let command = &commands(line)[0];
        assert_eq!(
            (command.streams(Merged), command.streams(Separate)),
            (from_merged, from_separate),
            "{line}"
        );
    }
    for (line, stdin) in [
        ("x", Source::Inherited),
        ("x </dev/null", Source::Null),
        ("y | x", Source::Pipe),
        ("x <in", Source::Redirected),
        ("x <<<a", Source::Redirected),
        ("x <<E\na\nE", Source::Redirected),
    ] {
        assert_eq!(commands(line).pop().unwrap().stdin, stdin, "{line}");
    }
}

#[test]
fn commands_are_found_wherever_they_would_run() {
    assert_eq!(programs("if a; then b; elif c; then d; else e; fi"), ["a", "b", "c", "d", "e"]);
    assert_eq!(programs("for i in $(a); do b \"`c`\"; done"), ["a", "c", "b"]);
    assert_eq!(
        programs("v=$(a); case x in x) b;; esac; c <(d) >\"$(e)\""),
        ["a", "b", "d", "e", "c"]
    );
    assert_eq!(programs("echo 'a; $(b)' \"c && d\" # e\ncat <<'E'\nf $(g)\nE"), ["echo", "cat"]);
}

/// Such a command must not pass for a harmless `echo` or `cat`.
#[test]
fn a_substitution_inside_other_syntax_is_not_lost() {
    for line in [
        "echo ${a:-$(x)}",
        "echo $((`x`))",
        "cat <<E\n$(x)\nE",
        "a[$(x)]=1",
        "case a in $(x)) ;; esac",
    ] {
        let found = commands(line);
        assert!(found.iter().any(|command| command.nested && !command.words.is_empty()), "{line}");
    }
}

#[test]
fn the_line_of_a_shell_call_is_found() {
    assert_eq!(line_of(&["/bin/sh", "-c", "a b"]), Some("a b"));
    assert_eq!(line_of(&["bash", "--norc", "-lc", "a", "name"]), Some("a"));
    assert_eq!(line_of(&["bash", "--norc", "t.sh", "-c", "a"]), None);
    assert_eq!(line_of(&["python", "-c", "a"]), None);
}

#[test]
fn what_is_too_large_or_deep_is_refused() {
    assert_eq!(parse(&"a ".repeat(LENGTH_LIMIT)), Err(ShellError::TooLong));
    assert!(matches!(parse("a 'b"), Err(ShellError::Syntax(_))));
    assert!(matches!(parse("a &&"), Err(ShellError::Syntax(_))));
    for (open, close) in [
        ("(", ")"),
        ("{ ", "; }"),
        ("$(", ")"),
        ("$((", "))"),
        ("${a:-", "}"),
        ("${a[", "]}"),
        ("\"$(a ", ")\""),
        ("$(')' ", ")"),
        ("${a:-'}'", "}"),
        ("if a; then ", "; fi"),
        ("case a in a) ", "\nesac"),
        ("while a; do ", "; done"),
        ("a <(", ")"),
    ] {
        for depth in [NESTING_LIMIT + 1, 100, 3000] {
            for line in
                [format!("{}a{}", open.repeat(depth), close.repeat(depth)), open.repeat(depth)]
            {
                assert!(parse(&line).is_err(), "{open} × {depth}");
            }
        }
        // At the limit any answer will do, as long as it comes.
        for depth in 1..=NESTING_LIMIT {
            _ = parse(&format!("{}a{}", open.repeat(depth), close.repeat(depth)));
            _ = parse(&format!("{}a{}", open.repeat(depth), close.repeat(depth - 1)));
        }
    }
}

#[test]
fn long_flat_lines_are_read_or_refused() {
    assert_eq!(commands(&format!("{}a", "a && ".repeat(1000))).len(), 1001);
    assert_eq!(programs(&format!("cat >f <<'E'\n{}\nE", "(({[ if do\n".repeat(2000))), ["cat"]);
    for line in [
        format!("[[ {}a ]]", "a && ".repeat(10_000)),
        format!("[[ {}a ]]", "! ".repeat(10_000)),
        format!("a {}b{}", "@(".repeat(10_000), ")".repeat(10_000)),
        format!("a{}0{}=1", "[a".repeat(10_000), "]".repeat(10_000)),
        format!("a{}0{}=1", "[a".repeat(40), "]".repeat(39)),
        format!("a {}'b'{}", "@(".repeat(40), ")".repeat(40)),
        "a <<'' ".to_owned(),
        "a 99999999999>b ~99999999999999999999999".to_owned(),
    ] {
        _ = parse(&line);
    }
}

#[test]
fn any_jumble_of_syntax_gets_an_answer() {
    let pieces = [
        "a", " ", " ", "\n", "<<", "<<-", "''", "'", "\"", "\\", "$(", "${", "$((", "$[", "(", ")",
        "{", "}", "[", "]", "`", "#", ";", "|", "&", ">", "=", "~", "@(", "$", "é", "\t", "cd ",
        "[[ ",
    ];
    let mut seed = 1_u64;
    let mut next = |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    let lines =
        (0..10_000).map(|_| (0..next(12)).map(|_| pieces[next(pieces.len())]).collect::<String>());
    assert!(lines.filter(|line| parse(line).is_ok()).count() > 1000);
}
