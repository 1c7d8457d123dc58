use super::*;

const FULL: &str = r#"# A team's file
[services.web]
command = """
export A=1
npm run dev"""
cwd = "apps/web"
ready.http = "http://LocalHost:3000/health?deep=1"
timeout = 1.5
prewarm = "start"
warm_routes = ["auto", "/a b"]

[services.db]
command = "postgres"
ready = { port = 5_432 }

[commands.e2e]
match = "npm run e2e"
requires = ["web", "db"]
"#;

fn errors(text: &str) -> Vec<String> {
    parse(text.as_bytes()).unwrap_err().iter().map(ToString::to_string).collect()
}

#[test]
fn every_key_is_read_and_has_its_default() {
    let (config, warnings) = parse(FULL.as_bytes()).unwrap();
    let url = HttpUrl {
        tls: false,
        host: "localhost".into(),
        port: 3000,
        target: "/health?deep=1".into(),
    };
    let web = Service {
        name: "web".into(),
        command: "export A=1\nnpm run dev".into(),
        cwd: "apps/web".into(),
        ready: Ready::Http(url),
        timeout: Duration::from_millis(1500),
        prewarm: Prewarm::Start,
        routes: vec!["/a b".into()],
        auto_routes: true,
    };
    let db = Service {
        name: "db".into(),
        command: "postgres".into(),
        cwd: ".".into(),
        ready: Ready::Port(5432),
        timeout: Duration::from_secs(30),
        prewarm: Prewarm::Mutation,
        routes: Vec::new(),
        auto_routes: false,
    };
    assert_eq!((config.services, warnings), (vec![web, db], Vec::new()));
    assert_eq!(config.commands[0].requires, ["web", "db"]);
    assert_eq!(parse(b""), Ok((Config::default(), Vec::new())));
}

#[test]
fn crlf_and_a_bom_change_nothing() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse(saved(FULL).as_bytes()), parse(FULL.as_bytes()));
    let broken = FULL.replace("prewarm", "prewram");
    assert_eq!(errors(&saved(&broken)), errors(&broken));
}

#[test]
fn a_mistake_gets_its_line_and_the_likely_fix() {
    for (from, to, message) in [
        (
            "command = \"postgres\"",
            "comand = 'p'",
            "13: unknown key `comand` in [services.db]; did you mean `command`?",
        ),
        ("command = \"postgres\"", "", "12: [services.db] has no `command`; add command = \"…\""),
        ("\"postgres\"", "' '", "13: `command` is empty; give it a value"),
        (
            "[commands.e2e]",
            "[command.e2e]",
            "16: unknown key `command` at the top level; did you mean `commands`?",
        ),
        (
            "[commands.e2e]",
            "[cmds.e2e]",
            "16: unknown key `cmds` at the top level; expected one of",
        ),
        (
            "[commands.e2e]",
            "[[commands]]",
            "16: `commands` is an array; it must be a table, written [commands.NAME]",
        ),
        ("match =", "Match =", "17: unknown key `Match` in [commands.e2e]; did you mean `match`?"),
        ("npm run e2e", "npm 'run", "17: `match` cannot be read: the command is not valid shell"),
        (
            "\"db\"]",
            "\"bd\"]",
            "18: [commands.e2e] requires the unknown service `bd`; did you mean `db`?",
        ),
        (
            "\"db\"]",
            "\"redis\"]",
            "18: [commands.e2e] requires the unknown service `redis`; add [services.redis]",
        ),
        (
            "[\"web\", \"db\"]",
            "'web'",
            "18: `requires` is a string; it must be an array, such as [\"web\"]",
        ),
        ("npm run e2e", "npm\u{a0}run e2e", "17: `match` holds a no-break space"),
        ("1.5", "inf", "8: `timeout` is inf; it must be a finite number of seconds above 0"),
        ("1.5", "nan", "8: `timeout` is NaN"),
        ("1.5", "0", "8: `timeout` is 0"),
        ("1.5", "'30s'", "8: `timeout` is a string; it must be a number of seconds"),
        (
            "5_432",
            "'5432'",
            "14: `ready.port` is a string; it must be a whole number from 1 to 65535, without quotes",
        ),
        ("5_432", "70000", "14: `ready.port` is 70000; it must be from 1 to 65535"),
        ("5_432", "1, command = 'a'", "14: `ready` takes exactly one of port, http and command"),
        ("port =", "prot =", "14: unknown key `prot` in `ready`; did you mean `port`?"),
        (
            "ready = { port = 5_432 }",
            "port = 1",
            "14: unknown key `port` in [services.db]; it belongs under `ready`",
        ),
        ("ready = { port = 5_432 }", "warm_routes = ['/']", "14: `warm_routes` needs an address"),
        (
            "http://LocalHost",
            "localhost",
            "7: `ready.http` is \"localhost:3000/health?deep=1\"; write a URL",
        ),
        (
            "\"start\"",
            "'always'",
            "9: `prewarm` is \"always\"; use \"mutation\" or \"start\" or \"manual\"",
        ),
        (
            "/a b",
            "http://a/",
            "10: the route \"http://a/\" must be \"auto\" or a path that begins with /",
        ),
        ("apps/web", "a/../..", "6: `cwd` leaves the workspace"),
        (
            "# A team's file",
            "deny = ['a']",
            "1: unknown key `deny` at the top level; it belongs under [rules]",
        ),
        ("# A team's file", "version = 2", "1: this ToolAhead reads only `version = 1`"),
        ("# A team's file", "rules.allow = ['*']", "1: \"*\" in `allow` is too broad"),
        ("# A team's file", "rules.deny = ['a | b']", "1: \"a | b\" in `deny` cannot be used"),
        (
            "# A team's file",
            "sandbox.cache = ['~']",
            "1: \"~\" in `cache` cannot be used: it is too broad",
        ),
        (
            "# A team's file",
            "sandbox.read_only = ['*.pem']",
            "1: \"*.pem\" in `read_only` cannot be used: wildcards",
        ),
        ("# A team's file", "services.'../x'.command = 'a'", "1: `../x` cannot be a name"),
        ("[services.db]", "[services.db", "12: not valid TOML"),
    ] {
        let found = errors(&FULL.replace(from, to));
        assert!(
            found.len() == 1 && found[0].starts_with(&format!("toolahead.toml:{message}")),
            "{to}: {found:?}"
        );
    }
}

#[test]
fn a_key_that_is_no_slip_is_only_warned_of() {
    let (config, warnings) =
        parse(FULL.replace("timeout = 1.5", "description = 'x'").as_bytes()).unwrap();
    assert_eq!(config.services.len(), 2);
    assert!(
        warnings[0].to_string().starts_with(
            "toolahead.toml:8: unknown key `description` in [services.web] is ignored"
        )
    );
}

#[test]
fn a_file_past_the_limits_is_refused() {
    assert_eq!(
        errors(&"#".repeat(SIZE_LIMIT + 1)),
        ["toolahead.toml:1: the file is larger than 256 KiB"]
    );
    assert_eq!(
        parse(b"\n# \xe9").unwrap_err()[0].to_string(),
        "toolahead.toml:2: the file is not UTF-8; save it as UTF-8"
    );
    assert!(errors(&format!("a = {}", "[".repeat(100_000)))[0].contains("not valid TOML"));
    let (config, _) = parse(FULL.replace("1.5", "1e300").as_bytes()).unwrap();
    assert_eq!(config.services[0].timeout, Duration::from_secs(86_400));
}

#[test]
fn a_secret_is_spelled_as_in_a_gitignore() {
    for (entry, expected) in [
        (".env", "/w/.env /w/**/.env"),
        ("secrets/", "/w/secrets /w/**/secrets"),
        ("*.pem", "/w/*.pem /w/**/*.pem"),
        ("/.env", "/w/.env /.env"),
        ("/*.key", "/w/*.key"),
        ("./a//b/**", "/w/a/b"),
        ("keys/**", "/w/keys"),
        ("**/id_?sa", "/w/**/id_?sa"),
        ("k/[a-c1]", "/w/k/[a-c1] /w/k/a /w/k/b /w/k/c /w/k/1"),
        ("k/[!a]", "/w/k/[!a] /w/k/?"),
        ("~/.acme/*.json", "/h/.acme/*.json"),
    ] {
        let (config, _) = parse(format!("sandbox.secret = ['{entry}']").as_bytes()).unwrap();
        let found = config.paths.resolve("/w".as_ref(), "/h".as_ref()).secret;
        let found: Vec<_> = found.iter().map(|path| path.to_str().unwrap()).collect();
        assert_eq!(found.join(" "), expected, "{entry}");
    }
}

#[test]
fn a_secret_that_can_match_nothing_is_an_error() {
    for entry in ["!a", "# a", "$HOME/a", "~bob/a", r"a\b", "*.{pem,key}", "[z-a]", "../a", "a[]"] {
        let problems = parse(format!("sandbox.secret = ['{entry}']").as_bytes()).unwrap_err();
        assert!(problems[0].message.contains("in `secret` cannot be used"), "{entry}");
    }
}

#[test]
fn a_helper_is_read_and_needs_trust() {
    let start = "[helpers.acme]\ndaemons = ['acme serve']\nclients = ['acme build*']\n";
    let text = format!("{start}address = ['$TEMP/acme-*']\nports = [4000]\n");
    let (config, _) = parse(text.as_bytes()).unwrap();
    let helper = Helper {
        name: "acme".into(),
        daemons: vec!["acme serve".into()],
        clients: vec!["acme build*".into()],
        address: vec!["$TEMP/acme-*".into()],
        ports: vec!["4000".into()],
        ..Helper::default()
    };
    assert!(config.widens());
    assert_eq!(config.helpers, [helper]);
    for (text, error) in [
        (
            format!("{start}state = ['~/*']"),
            "4: \"~/*\" in `state` cannot be used: it is too broad",
        ),
        (format!("{start}address = ['$HOME/a']"), "the only variable is $TEMP"),
        (format!("{start}ports = [70000]"), "4: `ports` must be an array of whole numbers"),
        (start.replace("acme serve", "/bin/acme"), "begin it with the program's file name"),
        ("[helpers.acme]\ndaemons = ['acme']".to_owned(), "1: [helpers.acme] has no `clients`"),
    ] {
        assert!(
            matches!(&errors(&text)[..], [only] if only.contains(error)),
            "{:?}",
            errors(&text)
        );
    }
}
