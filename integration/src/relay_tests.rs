use serde_json::json;

use super::*;

#[test]
fn the_working_folder_is_found_in_each_spelling() {
    for (line, folder) in [
        ("-C web fix", "web"),
        ("-m x -Cweb", "web"),
        ("--cd web", "web"),
        ("--cd=web", "web"),
        ("fix -- -C web", "."),
        ("-C", "."),
    ] {
        let arguments: Vec<OsString> = line.split(' ').map(Into::into).collect();
        assert_eq!(working_folder(&arguments), Path::new(folder), "{line}");
    }
}

#[test]
fn every_byte_passes_and_only_the_start_of_a_long_line_is_kept() {
    let events = [b"a\r\n\xff\n".as_slice(), &vec![b'x'; 2 * LINE_LIMIT], b"\nb\nunended"].concat();
    let (mut output, (lines, seen)) = (Vec::new(), mpsc::sync_channel(BACKLOG));
    copy(events.as_slice(), &mut output, lines).unwrap();
    assert!(output == events);
    assert_eq!(seen.iter().map(|line| line.len()).collect::<Vec<_>>(), [3, 2, LINE_LIMIT, 2]);
}

#[test]
fn visible_text_and_failed_commands_are_reported() {
    let request =
        |item| request_for(&json!({"type": "item.completed", "item": item}), "s", Path::new("/w"));
    let said =
        Request::Event(Event { session: "s".into(), kind: EventKind::Commentary("a.py".into()) });
    let command = |code| json!({"type": "command_execution", "exit_code": code, "aggregated_output": "a.py:1"});
    assert_eq!(request(json!({"type": "agent_message", "text": "a.py"})), Some(said));
    assert_eq!(
        request(json!({"type": "agent_message", "text": "a", "phase": "final_answer"})),
        None
    );
    assert_eq!(request(json!({"type": "reasoning", "content": ["private"]})), None);
    assert_eq!(
        request(command(1)),
        Some(Request::Reads(reads::failure("a.py:1", Path::new("/w"))))
    );
    assert_eq!(request(command(0)), None);
}
