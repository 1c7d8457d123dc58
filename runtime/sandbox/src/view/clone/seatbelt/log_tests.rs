use serde_json::json;

use super::*;

fn parsed(message: &str) -> Option<Line> {
    let event = json!({"eventType": "logEvent", "eventMessage": message, "processID": 0});
    parse(&format!("{event}\n"), "tag7")
}

#[test]
fn reports_of_the_published_shapes() {
    for (message, operation, target) in [
        (
            "Sandbox: touch(41) deny(1) file-write-create /Users/me/a",
            "file-write-create",
            "/Users/me/a",
        ),
        (
            "Sandbox: go(9) allow file-read-data /opt/go/VERSION",
            "file-read-data",
            "/opt/go/VERSION",
        ),
        (
            "3 duplicate reports for Sandbox: sh(7) deny(1) network-outbound remote:*:9",
            "network-outbound",
            "remote:*:9",
        ),
        (
            "1 duplicate report for Sandbox: ls(8) deny(2) file-read-metadata /var",
            "file-read-metadata",
            "/var",
        ),
        (
            "Sandbox: Code Helper (GPU)(5) deny(1) file-test-existence /a (1) allow b\nc",
            "file-test-existence",
            "/a (1) allow b\nc",
        ),
        ("Sandbox: swift(6) deny(1) forbidden-sandbox-reinit", "forbidden-sandbox-reinit", ""),
    ] {
        let report = Line::Report { operation: operation.into(), target: target.into() };
        assert_eq!(parsed(&format!("{message}\ntag7")), Some(report));
    }
}

#[test]
fn all_else_but_the_header_is_a_hole() {
    let header = "Filtering the log data using \"sender == \"Sandbox\" AND composedMessage CONTAINS \"tag7\"\"\n";
    assert_eq!(parse(header, "tag7"), None);
    for line in [
        parse(
            "=== Messages dropped during live streaming (use `log show` to see what they were)\n",
            "tag7",
        ),
        parse(r#"{"eventType":"lossEvent","eventMessage":"lost 12 unreliable messages"}"#, "tag7"),
        parse(r#"{"eventMessage":"Sandbox: cat(1) deny(1) file-re"#, "tag7"),
        parsed("Violation: cat refused /a\ntag7"),
    ] {
        assert!(matches!(line, Some(Line::Hole(_))), "{line:?}");
    }
}
