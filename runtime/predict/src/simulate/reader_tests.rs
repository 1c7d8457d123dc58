use serde_json::json;
use toolahead_model::Check;

use super::*;

fn read(lines: &[Value]) -> Recording {
    let mut reader = Reader::default();
    lines.iter().for_each(|line| reader.line(line.to_string().as_bytes()));
    reader.finish()
}

fn at(second: u32) -> String {
    format!("1970-01-01T00:{:02}:{:02}.000Z", second / 60, second % 60)
}

/// What each format below records: a failing test, an edit, and after a new prompt the test again.
fn session() -> Vec<Step> {
    let checks = vec![Check { dir: String::new(), argv: vec!["pytest".to_owned()] }];
    let here = Step { checkout: Some(String::new()), ..Step::default() };
    let test = Step { think: 2.0, took: 5.0, turn_start: true, checks, ..here.clone() };
    let edit =
        Step { think: 3.0, took: 1.0, ok: true, change: Some(vec!["a.py".to_owned()]), ..here };
    vec![test.clone(), edit, Step { ok: true, ..test }]
}

#[test]
fn a_trace_reads_the_same_with_a_bom_crlf_and_a_torn_last_line() {
    let text = "\u{feff}{\"tool\":\"run\",\"command\":\"pytest\",\"ok\":true,\"red\":true,\"think_ms\":2000,\"tool_ms\":5000,\"turn_start\":true}\r\n\r\n\
        {\"tool\":\"write\",\"path\":\"/w/a.py\",\"ok\":true,\"think_ms\":3000,\"tool_ms\":1000}\r\n\
        {\"tool\":\"run\",\"command\":\"pytest\",\"ok\":true,\"think_ms\":2000,\"tool_ms\":5000,\"turn_start\":true}\r\n{\"tool\":\"ru";
    let mut reader = Reader::default();
    text.split('\n').for_each(|line| reader.line(line.as_bytes()));
    assert_eq!(
        reader.finish(),
        Recording { steps: session(), damaged_lines: 1, ..Recording::default() }
    );
}

#[test]
fn paths_in_a_worktree_are_relative_to_it() {
    let run = |command, cwd| json!({"tool": "run", "command": command, "cwd": cwd, "tool_ms": 1});
    let edit = |path| json!({"tool": "edit", "path": path, "ok": true, "tool_ms": 1});
    let cases = [
        (run("cd src && pytest", "/w/.worktrees/a"), Some(".worktrees/a"), Some("src")),
        (run("cd /home/u/a && pytest", "/w"), Some("/home/u/a"), Some("")),
        (run("pytest", "/tmp/a"), None, Some("/tmp/a")),
        (run("ls", "/w/.claude/worktrees/a/src"), Some(".claude/worktrees/a"), None),
        (run("ls", "/w"), None, None),
        (edit("/home/u/w.worktrees/a/b.py"), Some("/home/u/w.worktrees/a"), Some("b.py")),
        (edit("/home/u/a/b.py"), None, Some("/home/u/a/b.py")),
    ];
    for (call, checkout, path) in cases {
        let step = read(std::slice::from_ref(&call)).steps.remove(0);
        let dirs = step.checks.iter().map(|check| &check.dir);
        let named = dirs.chain(step.change.iter().flatten()).next().map(String::as_str);
        assert_eq!((step.checkout.as_deref(), named), (checkout, path), "{call}");
    }
}

#[test]
fn an_untimed_trace_has_no_steps() {
    assert_eq!(read(&[json!({"tool": "run", "command": "pytest", "ok": true})]).steps, []);
}

#[test]
fn a_claude_code_transcript_leaves_out_idle_time_and_refusals_and_sets_sub_agents_apart() {
    let line = |kind, second, content| json!({"type": kind, "timestamp": at(second), "cwd": "/p", "message": {"content": content}});
    let call = |second, id, name, input| {
        line(
            "assistant",
            second,
            json!([{"type": "tool_use", "id": id, "name": name, "input": input}]),
        )
    };
    let result = |second, id, is_error, text| {
        let block = json!({"type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": text});
        line("user", second, json!([block]))
    };
    let aside = |mut line: Value| {
        line["isSidechain"] = true.into();
        line
    };
    let progress = json!({"type": "progress", "timestamp": at(125), "parentToolUseID": "4",
        "data": {"type": "bash_progress", "elapsedTimeSeconds": 3}});
    let recording = read(&[
        line("user", 0, json!("mend it")),
        call(2, "1", "Bash", json!({"command": "pytest"})),
        result(7, "1", true, "Exit code 1"),
        aside(line("user", 7, json!("look"))),
        aside(call(8, "5", "Bash", json!({"command": "pytest"}))),
        aside(result(9, "5", false, "")),
        call(10, "2", "Edit", json!({"file_path": "/p/a.py"})),
        result(11, "2", false, ""),
        call(12, "3", "Bash", json!({"command": "make test"})),
        result(40, "3", true, "The user doesn't want to proceed with this tool use."),
        line("user", 100, json!([{"type": "text", "text": "use pytest"}])),
        call(102, "4", "Bash", json!({"command": "pytest"})),
        progress,
        result(127, "4", false, ""),
    ]);
    let mut steps = session();
    steps.push(Step { think: 1.0, took: 1.0, is_nested: true, ..steps[2].clone() });
    steps[2].approval = 20.0;
    assert_eq!((recording.workspace.as_deref(), recording.steps), (Some("/p"), steps));
}

fn rollout(second: u32, payload: Value) -> Value {
    let kind = if payload["cwd"].is_string() { "session_meta" } else { "event_msg" };
    json!({"timestamp": at(second), "type": kind, "payload": payload})
}

#[test]
fn a_codex_rollout_of_items() {
    let item = |from: u32, to: u32, item| {
        let (from_ms, to_ms) = (from * 1000, to * 1000);
        rollout(
            to,
            json!({"type": "item_completed", "item": item, "started_at_ms": from_ms, "completed_at_ms": to_ms}),
        )
    };
    let test = |status| json!({"type": "CommandExecution", "command": ["/bin/bash", "-lc", "pytest"], "cwd": "file:///p", "status": status});
    let recording = read(&[
        rollout(0, json!({"cwd": "/p"})),
        rollout(0, json!({"type": "task_started"})),
        rollout(2, json!({"type": "custom_tool_call", "name": "exec", "call_id": "1"})),
        item(2, 7, test("failed")),
        rollout(7, json!({"type": "custom_tool_call_output", "call_id": "1", "output": []})),
        item(
            10,
            11,
            json!({"type": "FileChange", "changes": {"/p/a.py": {}}, "status": "completed"}),
        ),
        rollout(100, json!({"type": "task_started"})),
        item(102, 107, test("completed")),
    ]);
    assert_eq!(recording.steps, session());
}

#[test]
fn a_codex_rollout_of_plain_calls_with_a_poll() {
    let call = |second, id, name, arguments: Value| {
        rollout(
            second,
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()}),
        )
    };
    let output = |second, id, text| {
        rollout(second, json!({"type": "function_call_output", "call_id": id, "output": text}))
    };
    let recording = read(&[
        rollout(0, json!({"cwd": "/p"})),
        rollout(0, json!({"type": "user_message"})),
        call(2, "1", "exec_command", json!({"cmd": "pytest", "workdir": "/p"})),
        output(3, "1", "Process running with session ID 42\n"),
        call(4, "2", "write_stdin", json!({"session_id": 42})),
        output(7, "2", "Process exited with code 1\n"),
        call(10, "3", "apply_patch", json!({"input": "*** Begin Patch\n*** Update File: a.py\n"})),
        output(11, "3", "Success."),
        rollout(100, json!({"type": "user_message"})),
        call(102, "4", "shell", json!({"command": ["pytest"]})),
        output(107, "4", r#"{"output":"","metadata":{"exit_code":0}}"#),
    ]);
    assert_eq!(recording.steps, session());
}
