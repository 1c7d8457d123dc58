use std::os::unix::fs::symlink;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;
use toolahead_store::LoadedPolicy;
use toolahead_tools::{Guard, ToolCall, Workspace};

use super::claude::{Verdict, verdict};
use super::*;

struct Desk {
    site: Site,
    client: Client,
    _scratch: TempDir,
}

impl Desk {
    /// Each of `files` holds the word `content`.
    fn with(files: &[&str]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir(top.join("w[1]")).unwrap();
        let project = Project::with_home(&top.join("w[1]"), top.join("home/.toolahead")).unwrap();
        let env = [("HOME".to_owned(), top.join("home").display().to_string())].into();
        let site = Site { project, env, launch: Some(Vec::new()), reads_allow_rules: true };
        let desk = Self { site, client: Client::Other, _scratch: scratch };
        files.iter().for_each(|name| desk.put(name, "content\n"));
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.site.root().join(name)
    }

    fn put(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    fn rights(&self) -> Result<Rights, String> {
        let policy = LoadedPolicy::load(&self.site.project).policy;
        Rights::load(&self.site, &policy, &self.client)
    }

    fn grant(&self, tool: &str, argument: &str) -> Result<Rights, Halt> {
        let policy = LoadedPolicy::load(&self.site.project).policy;
        Rights::grant(&self.site, &policy, &self.client, (tool, &call_of(tool, argument)), false)
    }

    /// As Codex, in a turn whose approval policy is `policy`.
    fn become_codex(&mut self, profile: Value, policy: Value) {
        let turn = format!("{}{policy}", self.path("").display()).replace('"', "");
        let context = json!({"turn_id": turn, "approval_policy": policy});
        let log = json!({"type": "turn_context", "payload": context});
        self.put("../home/.codex/sessions/2026/01/02/rollout-1-t.jsonl", log);
        self.client = Client::Codex(json!({
            SANDBOX_STATE: {"permissionProfile": profile},
            "x-codex-turn-metadata": {"turn_id": turn, "thread_id": "t"},
        }));
    }

    /// The first letter of Codex's verdict: allow, question or refusal.
    fn codex_says(&self, tool: &str, argument: &str) -> char {
        match self.grant(tool, argument) {
            Ok(_) => 'a',
            Err(Halt::Question(_)) => 'q',
            Err(Halt::Refusal(_)) => 'r',
        }
    }

    fn claude_says(&mut self, payload: Value, tool: &str, argument: &str) -> Verdict {
        self.client = Client::Claude { call: "one".to_owned() };
        verdict(&self.site, &self.rights().unwrap(), tool, &call_of(tool, argument), &payload)
    }

    fn call(&self, tool: &str, path: &str) -> Result<String, String> {
        let pattern = if tool == "search" { "content" } else { "*" };
        let arguments = json!({
            "path": path, "pattern": pattern, "glob": "*", "output_mode": "files_with_matches",
            "old": "content", "new": "content", "content": "content\n",
        });
        let workspace = Workspace::new(self.site.root()).guarded(Arc::new(self.rights()?));
        let done = match ToolCall::parse(tool, arguments.as_object().unwrap()).unwrap() {
            ToolCall::Read(call) => workspace.read(&call),
            ToolCall::Edit(call) => workspace.edit(&call).map(|changed| changed.text),
            ToolCall::Write(call) => workspace.write(&call).map(|changed| changed.text),
            ToolCall::Run(_) => unreachable!(),
        };
        done.map_err(|error| error.to_string())
    }

    /// `may` is `rw`, `r` or empty.
    #[track_caller]
    fn expect(&self, may: &str, paths: &[&str]) {
        for path in paths {
            for (tool, right) in
                [("read_file", 'r'), ("search", 'r'), ("edit_file", 'w'), ("write_file", 'w')]
            {
                match self.call(tool, path) {
                    Ok(text) => assert!(may.contains(right), "{tool} {path}: {text}"),
                    Err(why) => assert!(
                        !may.contains(right) && why.starts_with("may not "),
                        "{tool} {path}: {why}"
                    ),
                }
            }
        }
    }
}

fn call_of(tool: &str, argument: &str) -> ToolCall {
    let arguments = json!({"path": argument, "command": argument, "content": ""});
    ToolCall::parse(tool, arguments.as_object().unwrap()).unwrap()
}

#[test]
fn a_secret_stays_secret_however_it_is_reached() {
    let desk =
        Desk::with(&[".env", "a/.env", "a/k.pem", "vault/real", "a/open", "a/aim", "[id]/key"]);
    desk.put("toolahead.toml", "sandbox.secret = ['.env', '*.pem', '/linked', '[id]/key']");
    symlink(".env", desk.path("alias")).unwrap();
    symlink("a", desk.path("folder")).unwrap();
    symlink("vault/real", desk.path("linked")).unwrap();
    symlink("aim", desk.path("a/link.pem")).unwrap();
    fs::hard_link(desk.path(".env"), desk.path("twin")).unwrap();
    let absolute = desk.path(".env");
    desk.expect("", &[".env", "./a/../.env", absolute.to_str().unwrap(), "a/.env", ".ENV"]);
    desk.expect("", &["alias", "twin", "folder/k.pem", "linked", "vault/real", "a/link.pem"]);
    desk.expect("", &["a/aim", "[id]/key"]);
    desk.expect("rw", &["a/open", "folder/open"]);
    assert_eq!(desk.call("search", ".").unwrap(), "a/open\n");
    assert_eq!(desk.call("list_files", ".").unwrap(), "a/open\ntoolahead.toml\n");
}

#[test]
fn settings_and_hooks_are_read_only() {
    let guarded =
        [".git/hooks/x", "sub/.git", ".codex/config.toml", ".Claude/x", "locked/f", "shared/x"];
    let desk = Desk::with(&[&guarded[..], &[".claude/worktrees/a/f", ".github/ci.yml"]].concat());
    desk.put("toolahead.toml", "sandbox.read_only = ['locked'] # content");
    desk.put(".claude/worktrees/a/toolahead.toml", "content");
    symlink("shared", desk.path(".gemini")).unwrap();
    symlink(".git/hooks", desk.path("hooks")).unwrap();
    desk.put("linked.json", "{} // content");
    symlink("../linked.json", desk.path(".claude/settings.json")).unwrap();
    desk.expect("r", &guarded);
    desk.expect("r", &["linked.json"]);
    desk.expect("r", &["toolahead.toml", "hooks/x", ".claude/worktrees/a/toolahead.toml"]);
    desk.expect("rw", &[".claude/worktrees/a/f", ".github/ci.yml"]);
    assert!(desk.call("write_file", ".mcp.json").is_err() && !desk.path(".mcp.json").exists());
    assert!(!desk.rights().unwrap().may_hide());
}

#[test]
fn credentials_are_secret_where_the_workspace_is_a_home() {
    let mut desk = Desk::with(&[".ssh/id", ".npmrc", "open"]);
    desk.site.env.insert("HOME".to_owned(), desk.site.root().display().to_string());
    desk.expect("", &[".ssh/id", ".npmrc"]);
    assert_eq!(desk.call("search", ".").unwrap(), "open\n");
}

#[test]
fn a_checkout_among_the_agents_own_files_can_be_edited() {
    let mut desk = Desk::with(&["f"]);
    desk.site.env.insert("CODEX_HOME".to_owned(), desk.path("..").display().to_string());
    desk.expect("rw", &["f"]);
}

#[test]
fn claude_codes_rules_hold_from_each_of_its_files() {
    let hidden = [".env", "a/.env.local", "secrets/a/b", "top/x", "by-home", "asked"];
    let desk = Desk::with(&[&hidden[..], &["gen/a.rs", "a/top/x", "a/gen.rs"]].concat());
    let rules = |list: &str, rules: &[&str]| json!({"permissions": {list: rules}});
    let shared = rules("deny", &["Read(./.env)", "Read(.env.*)", "Edit(gen/**)", "WebFetch"]);
    desk.put(".claude/settings.json", format!("\u{feff}// ours\r\n{shared}\r\n"));
    desk.put(".claude/settings.local.json", rules("ask", &["Read(asked)"]));
    let own = rules("deny", &["Read(**/secrets/**)", "Read(/top)", "Read(//**/by-home)"]);
    desk.put("../home/.claude/settings.json", own);
    desk.expect("", &hidden);
    desk.expect("r", &["gen/a.rs"]);
    desk.expect("rw", &["a/top/x", "a/gen.rs"]);
    let why = desk.call("read_file", ".env").unwrap_err();
    assert!(why.contains("the deny rule `Read(./.env)` in /"), "{why}");

    desk.put(".claude/settings.local.json", "{\"permissions\": ");
    assert!(desk.call("read_file", "a/gen.rs").unwrap_err().contains("settings.local.json"));
}

#[test]
fn the_agents_rules_for_commands_hold() {
    let mut desk = Desk::with(&[]);
    let deny = ["Bash(make lint:*)", "Bash(npm * e2e)", "Read(.env)", "Edit(gen)"];
    desk.put(".claude/settings.json", json!({"permissions": {"deny": deny}}));
    let prefixes = "# prefix_rule(pattern=['make'], decision='forbidden')\n\
        prefix_rule(pattern=['make', 'test'], decision='allow')\n\
        prefix_rule(\n  pattern = [\"make\", [\"lint\", \"fmt\"],],\n  decision = \"prompt\",\n)";
    desk.put("../home/.codex/rules/default.rules", prefixes);
    let refused = |desk: &Desk, line| desk.grant("run", line).is_err();
    let lints =
        ["make lint", "cd a && timeout 9 /usr/bin/make lint -j2 | tail", "sh -c 'make lint'"];
    for line in ["npm run e2e", "make test | cat .env", "make test >gen/log"].iter().chain(&lints) {
        assert!(refused(&desk, line), "{line}");
    }
    assert!(!refused(&desk, "make lint-all | tail >log"));
    desk.become_codex(json!({"type": "disabled"}), json!("never"));
    assert!(lints.iter().all(|line| refused(&desk, line)) && refused(&desk, "make fmt"));
    assert!(!refused(&desk, "make test") && !refused(&desk, "npm run e2e"));
}

#[test]
fn run_does_not_get_around_claude_codes_sandbox() {
    let desk = Desk::with(&[]);
    for enabled in [true, false] {
        desk.put(".claude/settings.json", json!({"sandbox": {"enabled": enabled}}));
        assert_eq!(desk.grant("run", "make test").is_err(), enabled);
    }
}

#[test]
fn what_an_agents_sandbox_hides_is_found_in_its_settings() {
    let desk = Desk::with(&[]);
    let found = |agent| {
        let top = format!("{}/", desk.site.root().parent().unwrap().display());
        let paths = hidden(agent, &desk.site).unwrap().into_iter();
        Vec::from_iter(paths.map(|it| it.to_string_lossy().replace(&top, ""))).join(" ")
    };
    let files = json!({"denyRead": ["~/keys", "~/", "./data"], "allowRead": ["data/open"]});
    for (enabled, expected) in [(false, ""), (true, "w[1]/a/*.pem home/keys")] {
        let sandbox = json!({"enabled": enabled, "filesystem": files});
        let rules = json!({"deny": ["Read", "Read(./a/*.pem)", "Edit(b)"]});
        desk.put(".claude/settings.json", json!({"sandbox": sandbox, "permissions": rules}));
        desk.put(
            "../home/.claude/settings.json",
            r#"{"sandbox": {"filesystem": {"allowRead": ["~/x"]}}}"#,
        );
        assert_eq!(found("claude"), expected);
    }
    let profile = "[permissions.mine.filesystem]\n':minimal' = 'read'\n'~/keys' = 'deny'\n\
        '/' = 'deny'\n':workspace_roots' = { '.' = 'write', '**/*.env' = 'deny' }";
    desk.put("../home/.codex/config.toml", profile);
    assert_eq!(found("codex"), "home/keys w[1]/**/*.env");
}

#[test]
fn gemini_gets_nothing_that_it_ignores() {
    let mut desk = Desk::with(&["a/k.pem", "top/f", "a/top/f"]);
    desk.put(".geminiignore", "\u{feff}# keys\r\n\r\n*.pem\r\n/top/\r\n");
    desk.expect("rw", &["a/k.pem"]);
    desk.site.env.insert("GEMINI_CLI".to_owned(), "1".to_owned());
    desk.expect("", &["a/k.pem", "top/f"]);
    desk.expect("rw", &["a/top/f"]);
}

#[test]
fn codexs_sandbox_holds() {
    let mut desk = Desk::with(&[".env", "a/k.pem", "docs/a", "docs/drafts/a", "open"]);
    let root = desk.site.root().to_owned();
    let at = |name: &str, access| json!({"path": {"path": root.join(name)}, "access": access});
    let state = |entries: &[Value]| {
        let all = json!({"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"});
        let entries = [&[all], entries].concat();
        json!({"file_system": {"type": "restricted", "entries": entries}})
    };
    desk.become_codex(state(&[]), json!("never"));
    desk.expect("r", &["open"]);
    assert!(desk.grant("run", "make test").unwrap().sandbox().is_some());

    let keys = json!({"path": {"pattern": root.join("**/*.pem")}, "access": "deny"});
    let narrow =
        [at("", "write"), at(".env", "deny"), at("docs", "read"), at("docs/drafts", "write"), keys];
    desk.become_codex(state(&narrow), json!("never"));
    desk.expect("", &[".env", "a/k.pem"]);
    desk.expect("r", &["docs/a"]);
    desk.expect("rw", &["open", "docs/drafts/a"]);
    desk.become_codex(json!({"shape": "unknown"}), json!("never"));
    desk.expect("", &["open"]);
}

#[test]
fn codex_asks_where_its_policy_or_rules_are_in_doubt() {
    let mut desk = Desk::with(&[]);
    let says = |desk: &Desk| {
        let calls = [("read_file", "f"), ("write_file", "f"), ("run", "make"), ("run", "rm -rf a")];
        String::from_iter(calls.map(|(tool, argument)| desk.codex_says(tool, argument)))
    };
    let granular = json!({"granular": {"rules": true, "sandbox_approval": false}});
    for (policy, expected) in
        [(json!("novel"), "aqqq"), (granular, "aaar"), (json!("on-request"), "aaaq")]
    {
        desk.become_codex(json!({"type": "disabled"}), policy);
        assert_eq!(says(&desk), expected);
    }
    let guard = json!({"hooks": {"PreToolUse": [{"matcher": "apply_patch", "hooks": [{}]}]}});
    desk.put("../home/.codex/plugins/cache/market/guard/1/hooks/hooks.json", guard);
    assert_eq!(says(&desk), "aqaq");
    desk.put(".codex/config.toml", "[[hooks.PreToolUse]]\r\nmatcher = 'Edit'\r\n");
    desk.put(".codex/rules/a.rules", "prefix_rule(pattern=['make'], decision=CHOSEN)");
    assert_eq!(says(&desk), "arrq");
}

#[test]
fn an_allow_rule_of_claude_codes_covers_no_more_than_it_says() {
    let mut desk = Desk::with(&["src/f", "other/f", ".env"]);
    let allow = ["Bash(true a:*)", "Bash(cat *)", "Bash(python3 *)", "Edit(src/**)", "Edit(*.md)"];
    let rules = json!({"permissions": {"allow": allow, "deny": ["Read(.env)"]}});
    desk.put("../home/.claude/settings.json", rules);
    symlink("../other/f", desk.path("src/link")).unwrap();
    symlink("../other/new", desk.path("src/dangling")).unwrap();
    let mut allows = |mode: &str, tool, argument| {
        desk.claude_says(json!({"permission_mode": mode}), tool, argument) == Verdict::Allow
    };
    for line in ["true a", "cd src && true a -j 2>&1 | tail -3", "true a; cat src/f", "python3 x"] {
        assert!(allows("default", "run", line), "{line}");
    }
    for line in [
        "true ab",
        "true a; id",
        "A=1 true a",
        "true a >f",
        "true a $(id)",
        "cat .env",
        "cd /; true a",
    ] {
        assert!(!allows("default", "run", line), "{line}");
    }
    assert!(allows("auto", "run", "true a") && !allows("auto", "run", "python3 x"));
    assert!(
        allows("default", "write_file", "src/new") && allows("default", "write_file", "other/a.md")
    );
    for path in ["SRC/f", "src/../other/f", "src/link", "src/dangling", "src/.npmrc", "../a.md"] {
        assert!(!allows("default", "write_file", path), "{path}");
    }
    assert!(!allows("novel", "write_file", "src/new"));
}

#[test]
fn nothing_is_allowed_for_claude_code_where_a_rule_may_be_unseen() {
    let edits = json!({"permission_mode": "acceptEdits"});
    let guard = json!({"hooks": {"PreToolUse": [{"matcher": "Write", "hooks": [{}]}]}});
    let doubts: [&dyn Fn(&mut Desk); 5] = [
        &|desk| desk.site.launch = None,
        &|desk| desk.site.launch = Some(vec!["--tools=Read".to_owned()]),
        &|desk| desk.put(".claude/skills/a/SKILL.md", "---\nhooks:\n  PreToolUse: []\n---\n"),
        &|desk| {
            desk.put(".claude/settings.json", json!({"permissions": {"ask": ["mcp__toolahead"]}}))
        },
        &|desk| {
            let installed = json!({"plugins": {"a@b": [{"installPath": desk.path("plugin")}]}});
            desk.put("../home/.claude/plugins/installed_plugins.json", installed);
            desk.put(".claude/settings.json", json!({"enabledPlugins": {"a@b": true}}));
            desk.put("plugin/hooks/hooks.json", &guard);
        },
    ];
    for doubt in doubts {
        let mut desk = Desk::with(&[]);
        assert_eq!(desk.claude_says(edits.clone(), "write_file", "f"), Verdict::Allow);
        doubt(&mut desk);
        assert_eq!(desk.claude_says(edits.clone(), "write_file", "f"), Verdict::Unknown);
    }
    let explorer = json!({"permission_mode": "acceptEdits", "agent_type": "Explore"});
    assert_eq!(Desk::with(&[]).claude_says(explorer, "write_file", "f"), Verdict::Unknown);
}

#[test]
fn what_needs_a_question_is_refused_if_the_hook_has_not_seen_the_call() {
    let mut desk = Desk::with(&["asked", ".npmrc"]);
    desk.put(
        ".claude/settings.json",
        json!({"permissions": {"ask": ["Read(asked)", "Bash(make)"]}}),
    );
    desk.client = Client::Claude { call: "one".to_owned() };
    assert!(desk.grant("read_file", "asked").is_err() && desk.grant("run", "make").is_err());
    desk.expect("r", &[".npmrc"]);
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let desk = Desk::with(&[]);
    let hook = |matcher| json!({"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": [{"command": "./guard"}]}]}});
    for (settings, named) in [
        (json!({"permissions": {"ask": ["Edit(db/**)"]}}), None),
        (json!({"permissions": {"deny": ["Read(!a)"]}}), Some("`Read(!a)`")),
        (hook("Edit|Write"), Some("hook for `Edit|Write`")),
        (hook("Edit|Write|mcp__toolahead__.*"), None),
        (hook("*"), None),
        (json!({"permissions": {"deny": ["Read(.env)"], "ask": ["Bash(rm:*)"]}}), None),
    ] {
        desk.put(".claude/settings.json", &settings);
        let why = not_carried("claude", &desk.site).err();
        assert_eq!(why.is_some(), named.is_some(), "{settings}: {why:?}");
        assert!(why.unwrap_or_default().contains(named.unwrap_or_default()));
    }
    desk.put(".codex/hooks.json", hook("apply_patch"));
    assert!(not_carried("codex", &desk.site).unwrap_err().contains("apply_patch"));
}
