use std::fs;

use serde_json::json;

use super::machine::{CLAUDE, CODEX_CONFIG, CODEX_HOOKS, Machine};
use super::*;
use crate::Agent;

const EVERY_MODE: [Tools; 3] = [Tools::Native, Tools::Both, Tools::Ours];

const BUSY_JSON: &str = r#"{
	// ours, and in this order
	"zeta": 1.50, "alpha": "caf\u00e9",
	"permissions": {"deny": ["Write", "Bash(rm *)"]},
	"hooks": {
		"Stop": [ { "hooks": [{"type": "command", "command": "say done"}] } ], /* loud */
		"PreToolUse": []
	},
	"mcpServers": {}
}"#;

const BUSY_TOML: &str = "# team settings\nmodel   = 'x'  # why\n\n[shell_environment_policy]\n\
                         set = { CI = \"1\" }\n\n[mcp_servers.docs]\ncommand = \"docs\"\n# the end";

fn machine_with(json: &str, toml: &str) -> Machine {
    let mut files = vec![(CODEX_CONFIG, toml), (".zshenv", "export A=1")];
    files.extend(
        [CLAUDE, CODEX_HOOKS, "project/.mcp.json", "project/.gemini/settings.json"]
            .map(|n| (n, json)),
    );
    Machine::with(&files)
}

fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn uninstall_restores_every_byte_after_any_series_of_inits() {
    let machines = [
        Machine::with(&[]),
        machine_with("", ""),
        machine_with("{}", "[shell_environment_policy.set]\n[mcp_servers]\n"),
        machine_with("// nothing yet\n", "shell_environment_policy.set.SHLVL = '2'"),
        machine_with(r#"{"hooks":null,"a":[1,],}"#, "mcp_servers = { a = { command = 'a' } }\n"),
        machine_with(BUSY_JSON, BUSY_TOML),
        machine_with(&from_windows(BUSY_JSON), &from_windows(BUSY_TOML)),
        machine_with("{\r\n  \"a\": 1,\n  \"b\": 2\r\n}", "a = 1\r\nb = 2\n"),
    ];
    for machine in machines {
        let before = machine.tree();
        for tools in EVERY_MODE.into_iter().chain(EVERY_MODE.into_iter().rev()) {
            machine.init(tools);
            let once = machine.tree();
            assert_ne!(once, before);
            machine.init(tools);
            assert_eq!(machine.tree(), once);
            let config = text::plain(&machine.read(CODEX_CONFIG));
            let config: toml_edit::DocumentMut = config.parse().unwrap();
            assert_eq!(
                config["shell_environment_policy"]["set"]["BASH_ENV"].as_str(),
                Some(crate::shim::FOR_CODEX)
            );
            let server = config.get("mcp_servers").and_then(|servers| servers.get("toolahead"));
            assert_eq!(server.is_some(), tools.need_mcp());
        }
        machine.uninstall();
        assert_eq!(machine.tree(), before);
        assert!(!machine.state.path().join("agy-plugin").exists());
    }
}

#[test]
fn foreign_settings_keep_their_text_and_order() {
    let machine = machine_with(&from_windows(BUSY_JSON), &from_windows(BUSY_TOML));
    machine.init(Tools::Ours);
    for name in [CLAUDE, CODEX_CONFIG] {
        let saved = machine.read(name);
        assert_eq!(from_windows(&text::plain(&saved)), saved);
    }
    let settings = text::plain(&machine.read(CLAUDE));
    assert!(settings.starts_with(
        "{\n\t// ours, and in this order\n\t\"zeta\": 1.50, \"alpha\": \"caf\\u00e9\","
    ));
    assert!(settings.contains("/* loud */"));
    assert_eq!(machine.json(CLAUDE)["hooks"]["Stop"][0]["hooks"][0]["command"], "say done");
    let config = text::plain(&machine.read(CODEX_CONFIG));
    assert!(config.starts_with("# team settings\nmodel   = 'x'  # why\n"));
    assert!(config.contains("CI = \"1\"") && config.contains("# the end"));
}

#[test]
fn no_project_file_names_this_machine() {
    let machine = Machine::with(&[]);
    machine.init(Tools::Ours);
    let elsewhere = Machine::with(&[]);
    elsewhere.init(Tools::Ours);
    assert_eq!(machine.tree(), elsewhere.tree());
}

#[test]
fn leaving_strict_mode_removes_only_our_deny_rules_in_any_clone() {
    let machine = Machine::with(&[(CLAUDE, BUSY_JSON)]);
    machine.init(Tools::Ours);
    let denied = || machine.json(CLAUDE)["permissions"]["deny"].clone();
    assert_eq!(denied(), json!(["Write", "Bash(rm *)", "Read", "Grep", "Glob", "Edit"]));
    machine.forget();
    machine.init(Tools::Native);
    assert_eq!(denied(), json!(["Write", "Bash(rm *)"]));
    assert!(!machine.path("project/.mcp.json").exists());
}

#[test]
fn what_the_user_changed_after_init_outlives_uninstall() {
    let machine = Machine::with(&[]);
    machine.init(Tools::Ours);
    let mut settings = machine.json(CLAUDE);
    settings["model"] = json!("opus");
    let theirs = json!({"type": "command", "command": "say done"});
    settings["hooks"]["Stop"][0]["hooks"].as_array_mut().unwrap().push(theirs.clone());
    machine.write(CLAUDE, &format!("{settings:#}"));
    machine.write(CODEX_CONFIG, &format!("model = 'x'\n{}", machine.read(CODEX_CONFIG)));
    machine.init(Tools::Both);
    machine.uninstall();
    assert_eq!(
        machine.json(CLAUDE),
        json!({"hooks": {"Stop": [{"hooks": [theirs]}]}, "model": "opus"})
    );
    assert_eq!(machine.read(CODEX_CONFIG), "model = 'x'\n");
    assert!(!machine.path(CODEX_HOOKS).exists());
}

#[test]
fn codex_hooks_keep_their_text_and_place_so_that_trust_lasts() {
    let machine = Machine::with(&[]);
    machine.init(Tools::Native);
    let mut hooks = machine.json(CODEX_HOOKS);
    let ours = &hooks["hooks"]["PreToolUse"][0]["hooks"][0];
    assert_eq!(ours["command"], "toolahead hook codex 2>/dev/null || true");
    hooks["hooks"]["PreToolUse"].as_array_mut().unwrap().push(json!({"hooks": [{"command": "x"}]}));
    machine.write(CODEX_HOOKS, &hooks.to_string());
    machine.init(Tools::Ours);
    assert_eq!(machine.read(CODEX_HOOKS), hooks.to_string());
}

fn python_install() -> Machine {
    let hooks = |script: &str| {
        let command = format!("python3 /home/dev/project/{script} --url http://127.0.0.1:4242");
        let group = json!({"hooks": [{"type": "command", "command": command, "statusMessage": "ToolAhead"}]});
        json!({"PreToolUse": [group, group], "Stop": [group]})
    };
    let claude = json!({
        "permissions": {"deny": ["Read", "Grep", "Edit"]},
        "hooks": hooks(".toolahead/runtime/prefetch_hook.py"),
    });
    let server = json!({"command": "python3", "args": ["/home/dev/project/.toolahead/runtime/toolahead_mcp.py"]});
    let block = "# >>> ToolAhead managed MCP >>>\n[mcp_servers.toolahead]\ncommand = \"python3\"\n\
                 [mcp_servers.toolahead.env]\nA = \"1\"\n";
    let end = "# <<< ToolAhead managed MCP <<<\n";
    Machine::with(&[
        (CLAUDE, &format!("{claude:#}")),
        ("project/.mcp.json", &json!({"mcpServers": {"toolahead": server}}).to_string()),
        (CODEX_HOOKS, &json!({"hooks": hooks(".codex/hooks/toolahead/codex_hook.py")}).to_string()),
        (CODEX_CONFIG, &format!("{block}{end}{block}[notice]\nseen = true\n{end}")),
        ("project/.codex/hooks/toolahead/codex_hook.py", ""),
        ("project/.toolahead/runtime/prefetch_hook.py", ""),
        ("project/.toolahead/strict-mcp", ""),
        ("project/.toolahead/claude-denies.json", r#"["Grep", "Edit"]"#),
    ])
}

#[test]
fn python_toolahead_is_replaced() {
    for tools in EVERY_MODE {
        let machine = python_install();
        machine.init(tools);
        let everything = format!("{:?}", machine.tree());
        assert!(
            !everything.contains("python3") && !everything.contains("project/.toolahead"),
            "{everything}"
        );
        assert_eq!(machine.json(CLAUDE)["hooks"]["PreToolUse"].as_array().unwrap().len(), 1);
        machine.uninstall();
        assert_eq!(machine.json(CLAUDE), json!({"permissions": {"deny": ["Read"]}}));
        assert_eq!(machine.read(CODEX_CONFIG), "[notice]\nseen = true\n");
    }
}

#[test]
fn python_scripts_stay_while_another_agent_runs_them() {
    let machine = python_install();
    machine.try_in("project", &[Agent::Codex], Some(Tools::Native)).unwrap();
    assert!(machine.path("project/.toolahead/runtime/prefetch_hook.py").exists());
    assert!(!machine.path("project/.codex/hooks").exists());
}

#[test]
fn a_file_that_cannot_be_merged_is_named_and_nothing_changes() {
    let cases = [
        (CLAUDE, "{\n  \"a\": 1\n  \"b\": 2\n}", "settings.json: line 2"),
        (CODEX_HOOKS, "{\r\n\r\n  'a': 1}", "hooks.json: line 3"),
        (
            "project/.pi/extensions/toolahead.js",
            "// mine",
            "not a file that `toolahead init` wrote",
        ),
        (CLAUDE, "[]", "the whole file must be an object"),
        (CLAUDE, r#"{"hooks": {"Stop": {}}}"#, "`Stop` must be an array"),
        (CODEX_CONFIG, "a = 1\nb = \n", "config.toml: line 2"),
        (CODEX_CONFIG, "mcp_servers = 3\n", "`mcp_servers` must be a table"),
        (CODEX_CONFIG, "a = 1\n# >>> ToolAhead managed MCP >>>\n[b]\n", "line 2: this block lacks"),
        (CODEX_CONFIG, "[mcp_servers.toolahead]\ncommand = 'mine'\n", "did not write"),
    ];
    for (name, text, expected) in cases {
        let machine = Machine::with(&[(name, text)]);
        let before = machine.tree();
        let error =
            machine.try_in("project", &Agent::ALL, Some(Tools::Both)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(machine.tree(), before);
        if !text.contains("ToolAhead") {
            machine.uninstall();
            assert_eq!(machine.tree(), before);
        }
    }
}

#[test]
fn a_users_own_bash_env_and_server_are_left_alone() {
    let theirs = "shell_environment_policy.set.BASH_ENV = 'mine.sh'\n[mcp_servers.toolahead]\ncommand = 'mine'\n";
    let machine = Machine::with(&[(CODEX_CONFIG, theirs)]);
    machine.init(Tools::Native);
    assert_eq!(machine.read(CODEX_CONFIG), theirs);
    assert!(crate::agents::codex_config::keeps_shim_out(theirs));
}

#[test]
fn codexs_server_gets_our_variables_once_beside_the_users() {
    let server =
        "[mcp_servers.toolahead]\ncommand = 'toolahead'\nargs = ['mcp']\nenv_vars = ['A']\n";
    let machine = Machine::with(&[(CODEX_CONFIG, server)]);
    let site = machine.site("project");
    for _ in 0..2 {
        Plan::new(&site, &[Agent::Codex], Some(Tools::Both)).unwrap().carry_out().unwrap();
        assert!(machine.read(CODEX_CONFIG).contains(r#"env_vars = ['A', "CODEX_HOME", "#));
        assert_eq!(machine.read(CODEX_CONFIG).matches("TOOLAHEAD_ISOLATION").count(), 1);
    }
}

#[test]
fn a_linked_private_file_stays_linked_and_private() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let machine = Machine::with(&[("dotfiles/claude.json", "{}"), ("project/.claude/keep", "")]);
    let real = machine.path("dotfiles/claude.json");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&real, machine.path(CLAUDE)).unwrap();
    machine.init(Tools::Native);
    assert!(machine.path(CLAUDE).is_symlink() && machine.read(CLAUDE).contains("toolahead hook"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn the_zsh_line_goes_with_the_last_project() {
    let machine = Machine::with(&[(".zshenv", "export A=1"), ("other/README", "")]);
    machine.init(Tools::Native);
    machine.try_in("other", &[Agent::Codex], Some(Tools::Native)).unwrap();
    machine.uninstall();
    assert_eq!(machine.read(".zshenv").matches("added by toolahead init").count(), 1);
    machine.try_in("other", &[Agent::Codex], None).unwrap();
    assert_eq!(machine.read(".zshenv"), "export A=1");
}

#[test]
fn antigravity_gets_no_hook_that_decides_a_call() {
    let machine = Machine::with(&[]);
    let old = json!({"toolahead": {"PreToolUse": [{"hooks": [{"command": "toolahead hook antigravity"}]}]}});
    machine.write("project/.agents/hooks.json", &old.to_string());
    machine.init(Tools::Native);
    let hooks = &machine.json("project/.agents/hooks.json")["toolahead"];
    let plugin = fs::read_to_string(machine.state.path().join("agy-plugin/hooks.json")).unwrap();
    for text in [hooks.to_string(), plugin] {
        assert!(
            text.contains("PostToolUse") && !text.contains("PreToolUse") && !text.contains("allow")
        );
    }
    assert_eq!(hooks["Stop"][0]["type"], "command");
}

#[test]
fn global_settings_touch_no_project_and_are_undone_apart_from_its_own() {
    let machine =
        Machine::with(&[(".claude/settings.json", BUSY_JSON), (".codex/config.toml", BUSY_TOML)]);
    let global = |tools| {
        Plan::new(&machine.site("project").widened(), &Agent::ALL, tools)
            .unwrap()
            .carry_out()
            .unwrap();
    };
    let before = machine.tree();
    global(Some(Tools::Native));
    assert_eq!(fs::read_dir(machine.path("project")).unwrap().count(), 0);
    for name in [
        ".claude/settings.json",
        ".codex/hooks.json",
        ".gemini/settings.json",
        ".config/opencode/plugins/toolahead.js",
        ".pi/agent/extensions/toolahead.js",
    ] {
        assert!(machine.read(name).contains("--global"), "{name}");
    }
    let global_only = machine.tree();
    machine.init(Tools::Ours);
    machine.uninstall();
    assert_eq!(machine.tree(), global_only);
    global(None);
    assert_eq!(machine.tree(), before);
}

#[test]
fn the_plugin_has_the_hooks_that_init_writes() {
    let machine = Machine::with(&[]);
    let site = Site { scope: Scope::Plugin, ..machine.site("project") };
    let written = Agent::Claude.settings(&site)[0].edited(None, Some(Tools::Native), &site);
    let shipped = include_str!("../../../plugins/claude-code/hooks/hooks.json");
    assert_eq!(json::read(shipped).unwrap(), json::read(&written.unwrap().unwrap()).unwrap());
}

#[test]
fn receipts_of_a_later_version_are_never_overwritten() {
    let machine = Machine::with(&[]);
    fs::write(machine.state.path().join("installs.json"), r#"{"version": 2, "files": {}}"#)
        .unwrap();
    let outcome = machine.try_in("project", &Agent::ALL, Some(Tools::Native));
    assert!(matches!(outcome, Err(InstallError::Receipts(_))));
}
