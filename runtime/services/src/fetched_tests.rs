use super::*;

fn paths(line: &str, workspace: &Path) -> Vec<String> {
    let ours = |url: &HttpUrl| url.same_origin(&HttpUrl::loopback(3000));
    urls(line, workspace, workspace).into_iter().filter(ours).map(|url| url.target).collect()
}

#[test]
fn fetched_urls_are_found_without_their_query() {
    for line in [
        "curl -fsS http://localhost:3000/a",
        "cd web && timeout 5 /usr/bin/curl -s 'http://127.0.0.1:3000/a?token=1' | head",
        "curl localhost:3000/a?x=1",
        "curl -X GET -e http://localhost:3000/from --url=http://localhost:3000/a",
        "page=$(wget -qO- \"http://localhost:3000/a?id=$ID\")",
        "until curl -sf http://[::1]:3000/a; do sleep 1; done",
        "xh :3000/a q==1",
        "bash -lc 'curl http://localhost:3000/a#top'",
    ] {
        assert_eq!(paths(line, Path::new("/nowhere")), ["/a"], "{line}");
    }
}

#[test]
fn urls_that_were_not_fetched_with_get_are_left() {
    for line in [
        "echo curl http://localhost:3000/a",
        "true # curl http://localhost:3000/a",
        "grep 'curl http://localhost:3000/a' notes",
        "cat <<EOF\ncurl http://localhost:3000/a\nEOF",
        "true || curl http://localhost:3000/a",
        "if false; then curl http://localhost:3000/a; fi",
        "reset() { curl http://localhost:3000/a; }",
        "curl -X POST http://localhost:3000/a",
        "curl -XDELETE http://localhost:3000/a",
        "curl -sd x http://localhost:3000/a",
        "http :3000/a name=x",
        "curl http://localhost:3000/$page",
        "curl http://localhost:3001/a https://localhost:3000/a http://example.test:3000/a",
        "curl http://localhost:3000@example.test/a",
    ] {
        assert_eq!(paths(line, Path::new("/nowhere")), [""; 0], "{line}");
    }
}

#[test]
fn a_script_of_the_workspace_counts_when_it_runs() {
    let folder = tempfile::tempdir().unwrap();
    let workspace = folder.path().canonicalize().unwrap().join("work");
    fs::create_dir_all(workspace.join("web")).unwrap();
    let script = "#!/bin/sh\n# curl localhost:3000/no\ncurl localhost:3000/a\nsh web/e2e.sh\n";
    fs::write(workspace.join("web/e2e.sh"), script).unwrap();
    fs::write(folder.path().join("outside.sh"), script).unwrap();
    for line in
        ["./web/e2e.sh", "cd web && bash -e e2e.sh", "A=1 . web/e2e.sh", "nice sh web/e2e.sh"]
    {
        assert_eq!(paths(line, &workspace), ["/a"], "{line}");
    }
    for line in ["cat web/e2e.sh", "sh -n web/e2e.sh", "sh ../outside.sh", "sh missing.sh"] {
        assert_eq!(paths(line, &workspace), [""; 0], "{line}");
    }
}
