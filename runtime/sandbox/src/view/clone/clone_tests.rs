//! Scripts stand in for `sandbox-exec` and `log`, so these say nothing of Seatbelt itself. The fence
//! is played with Landlock by the tests of the binary.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use toolahead_model::Stream::{Stderr, Stdout};
use toolahead_model::{Call, Evidence, Isolation, Streams, ViewKind};
use toolahead_record::Record;

use super::seatbelt::Seatbelt;
use super::*;
use crate::findings::Findings;
use crate::job::{Host, Job, Limits};
use crate::secrets::Secrets;

/// It confines nothing. It logs each marker unless told to lose it, and a command can `say` more.
const SANDBOX_EXEC: &str = r#"#!/bin/sh
TAG=$(printf %s "$2" | grep -o 'toolahead[0-9]*x[0-9]*' | head -n 1); ROOT=${0%/*}; export TAG ROOT
while [ "$1" != -- ]; do shift; done; shift
case $2 in
*/markers/*) [ -e "$ROOT/lose-${2##*/}" ] || [ -e "$ROOT/lose-all" ] || "$ROOT/say" "deny(1) file-read-data $2" ;;
*) PATH=$PATH:$ROOT exec "$@" ;;
esac"#;
const SAY: &str = r#"#!/bin/sh
printf '{"eventMessage":"Sandbox: sh(7) %s\\n%s"}\n' "$1" "$TAG" >> "$(cat "$ROOT/stream")""#;
/// What is said goes straight to the file that holds its output.
const LOG: &str = "#!/bin/sh\necho $$ > \"${0%/*}/pid\"; exec sleep 60";

struct Bench {
    _scratch: TempDir,
    root: PathBuf,
    workspace: PathBuf,
    patience: Duration,
}

/// With `WS` for the workspace and `ROOT` for the folder above.
#[derive(Debug, Default)]
struct Ran {
    output: String,
    changes: Vec<String>,
    taints: Vec<String>,
    inputs: Vec<String>,
}

impl Bench {
    fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let patience = Duration::from_secs(60);
        let bench = Self { workspace: root.join("ws"), root, patience, _scratch: scratch };
        fs::create_dir(&bench.workspace).unwrap();
        for (name, script) in [("exec", SANDBOX_EXEC), ("say", SAY), ("log", LOG)] {
            fs::write(bench.root.join("draft"), script).unwrap();
            // A file that we had open to write could be busy in another test's child.
            bench.sh(&format!("cp ../draft ../{name}; chmod +x ../{name}"));
        }
        bench.sh("mkdir src ../tmp; echo one > src/a; echo two > b; ln -s src/a link; echo up > ../beside");
        bench
    }

    fn sh(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.workspace).status();
        assert!(status.unwrap().success());
    }

    fn job(&self) -> Job {
        let text = |path: &Path| path.to_str().unwrap().to_owned();
        let env = [
            ("PATH", "/usr/bin:/bin".to_owned()),
            ("PROJECT", text(&self.workspace)),
            // As a Mac has it: through a link, and with a slash at the end.
            ("TMPDIR", text(&self.root.join("var/"))),
        ];
        Job {
            is_spare: false,
            after: None,
            call: Call {
                argv: ["sh".to_owned(), "-e".to_owned(), text(&self.root.join("script"))].into(),
                cwd: self.workspace.clone(),
                env: env.map(|(name, value)| (name.to_owned(), value)).into(),
                umask: 0o022,
                streams: Streams::Merged,
                limits: Vec::new(),
                descriptors: Vec::new(),
                ignored_signals: Vec::new(),
                surroundings: Default::default(),
            },
            workspace: self.workspace.clone(),
            host: Host {
                isolation: Isolation::Auto,
                view: ViewKind::Clone,
                evidence: Evidence::Fenced,
                landlock_abi: 0,
            },
            limits: Limits::default(),
            paths: Default::default(),
            kind: RunKind::Trial,
            home: None,
            state: self.root.join("state"),
            runtime_dir: self.root.join("state/0123456789abcdef"),
        }
    }

    fn on_stage<T>(&self, act: impl FnOnce(&Stage, Seatbelt) -> T) -> T {
        let _ = std::os::unix::fs::symlink("tmp", self.root.join("var"));
        let job = self.job();
        let mut profile = crate::places::profile_of(&job);
        let secrets = &Secrets::find(&mut profile);
        let findings = &Findings::new(Record::new(profile, Vec::new()), job.kind);
        let (orders, _daemon) = io::pipe().unwrap();
        let (orders, run) = (&File::from(OwnedFd::from(orders)), TempDir::new().unwrap());
        let folder = &run.path().join("view");
        fs::create_dir(folder).unwrap();
        fs::write(self.root.join("stream"), bytes(&folder.join("log"))).unwrap();
        let (sandbox_exec, log) = (self.root.join("exec"), self.root.join("log"));
        let stage = Stage {
            job: &job,
            folder,
            findings,
            secrets,
            orders,
            gate: &crate::gate::Gate::new(&job, orders),
            footing: None,
            clock: &toolahead_fs::now().into(),
            may_have_stub: false,
        };
        act(&stage, Seatbelt { sandbox_exec, log, patience: self.patience })
    }

    fn try_run(&self, script: &str) -> Result<Ran, Failure> {
        fs::write(self.root.join("script"), script).unwrap();
        let [workspace, root] = [&self.workspace, &self.root].map(|it| it.to_str().unwrap());
        let plain = |text: String| text.replace(workspace, "WS").replace(root, "ROOT");
        self.on_stage(|stage, seatbelt| {
            let (mut view, mut ran) = (Cloned::with(stage, Box::new(seatbelt))?, Ran::default());
            if let Some(mut executed) = view.execute(stage)? {
                let changes = view.changes(stage, &mut executed.watched.output).unwrap();
                ran.changes =
                    changes.iter().map(|it| plain(it.path.display().to_string())).collect();
                ran.output = plain(fs::read_to_string(executed.watched.output.file).unwrap());
            }
            let inputs = stage.findings.record().inputs();
            ran.inputs = inputs.iter().map(|it| plain(it.path.display().to_string())).collect();
            ran.taints =
                stage.findings.verdicts().taints.iter().map(|it| plain(it.to_string())).collect();
            Ok(ran)
        })
    }

    fn run(&self, script: &str) -> Ran {
        self.try_run(script).unwrap()
    }
}

#[test]
fn a_run_shows_real_paths_and_changes_only_the_clone() {
    let bench = Bench::new();
    let ran = bench.run(
        "pwd; cat link ../beside; echo new > $PROJECT/c; rm b; echo more >> src/a
        echo ${TMPDIR}x; cd $TMPDIR; pwd -P",
    );
    assert_eq!(ran.output, "WS\none\nup\nROOT/var/x\nROOT/tmp\n");
    assert_eq!(ran.changes, ["WS", "WS/b", "WS/c", "WS/src/a"]);
    assert_eq!(ran.taints, [""; 0]);
    bench.sh("[ -e b ]; [ ! -e c ]; [ $(cat src/a) = one ]");
}

#[test]
fn a_report_widens_the_fence_and_the_run_is_not_replayed() {
    let bench = Bench::new();
    let survey = bench.run(
        r#"say "allow file-read-data $PWD/src/a"; say "allow file-test-existence $ROOT/missing""#,
    );
    assert_eq!(survey.taints, ["it used WS/src/a, which was outside its fence"]);
    let fenced = bench.run("cat src/a");
    assert_eq!((&*fenced.output, fenced.taints.len()), ("one\n", 0));
    for (input, counts) in [("WS/src/a", true), ("ROOT/missing", true), ("WS/b", false)] {
        assert_eq!(fenced.inputs.iter().any(|it| it == input), counts, "{input}");
    }
}

#[test]
fn a_denial_is_taint_unless_it_is_harmless() {
    let bench = Bench::new();
    // What bash 3.2 and libSystem do at every start, and resolving `localhost`.
    let routine = "say 'allow file-write-data /dev/tty'; say 'deny(1) sysctl-read kern.bootargs'
        say 'deny(1) network-outbound /private/var/run/mDNSResponder'";
    assert_eq!(bench.run(routine).taints, [""; 0]);
    assert!(bench.run(&format!("{routine}; false")).taints[0].ends_with("mDNSResponder"));
    let ran = bench.run(
        "say 'deny(1) file-write-create /etc/a'; say 'deny(1) mach-lookup com.apple.pasteboard.1'",
    );
    assert!(ran.taints[0].ends_with("known caches: /etc/a"), "{ran:?}");
    assert_eq!(ran.taints[1], "the sandbox denied mach-lookup com.apple.pasteboard.1");
}

#[test]
fn the_command_waits_until_the_log_is_live() {
    let bench = Bench::new();
    bench.sh("touch ../lose-before-0 ../lose-before-1");
    let ran = bench.run(r#"ls "$(dirname "$(cat "$ROOT/stream")")/markers""#);
    assert!(ran.output.contains("before-2") && ran.taints.is_empty(), "{ran:?}");
}

/// The command has long ended when the first marker after it comes through.
#[test]
fn a_late_report_counts() {
    let bench = Bench::new();
    let late = r#"case $2 in */after-0) "$ROOT/say" "deny(1) job-creation"; exit ;; esac"#;
    fs::write(
        bench.root.join("draft"),
        SANDBOX_EXEC.replace("case $2 in", &format!("{late}\ncase $2 in")),
    )
    .unwrap();
    bench.sh("cp ../draft ../exec");
    assert_eq!(bench.run("true").taints, ["the sandbox denied job-creation "]);
}

#[test]
fn a_log_that_falls_silent_proves_nothing() {
    let mut bench = Bench::new();
    let ran = bench.run(
        r#"touch "$ROOT/lose-all"; until [ -s "$ROOT/pid" ]; do :; done; kill $(cat "$ROOT/pid")"#,
    );
    assert!(ran.taints[0].contains("after the run, the log did not show"), "{ran:?}");
    bench.patience = Duration::ZERO;
    assert_eq!(bench.try_run("true").unwrap_err().step, "follow the system log");
}

#[test]
fn the_self_test_names_what_does_not_hold() {
    let failure =
        Bench::new().on_stage(|stage, seatbelt| self_test::pass(stage, &seatbelt)).unwrap_err();
    let named = TRIALS.map(|trial| failure.cause.contains(trial));
    assert_eq!(named, [false, false, true, true, true, true, true, true], "{failure}");
}

#[test]
fn an_effect_that_holds_the_clones_path_is_taint_unless_it_can_be_mended() {
    let bench = Bench::new();
    let ran = bench.run("mkdir __pycache__; pwd > __pycache__/a.pyc; ln -s $PWD/b out");
    assert_eq!(ran.changes, ["WS", "WS/__pycache__", "WS/out"]);
    assert_eq!(ran.taints, [""; 0]);
    assert!(
        bench.run("pwd > out").taints[0].ends_with("WS/out, which holds the path of its clone")
    );
    assert!(
        bench.run("pwd | cut -c 2- | sed s,/state,...,").taints[0]
            .ends_with("the path of its clone")
    );
}

#[test]
fn only_what_changed_is_copied_again() {
    let bench = Bench::new();
    let copy = |name| {
        let clone = bench.job().runtime_dir.join("clones/0/r");
        let path =
            clone.iter().chain(bench.workspace.join(name).iter().skip(1)).collect::<PathBuf>();
        toolahead_fs::stamp(&path).unwrap()
    };
    bench.run(r#"say "allow file-read-data $PWD/src/a"; say "allow file-read-data $PWD/b""#);
    let before = [copy("src/a"), copy("b")];
    bench.sh("touch -r b time; echo TWO > b; touch -r time b; rm time");
    assert_eq!(bench.run("cat b").output, "TWO\n");
    assert!(copy("src/a") == before[0] && copy("b") != before[1]);
}

#[test]
fn a_path_is_mapped_across_chunks_of_its_own_stream() {
    let chunks = |list: &[(_, &str)]| -> Vec<_> {
        list.iter().map(|(stream, text)| (*stream, text.as_bytes().to_vec())).collect()
    };
    let raw =
        chunks(&[(Stdout, "at /cl"), (Stderr, "one/ /clone/"), (Stdout, "on"), (Stdout, "e/a")]);
    let mapped = chunks(&[(Stdout, "at /"), (Stderr, "one/ /"), (Stdout, "a")]);
    assert_eq!(mapping::replace(&raw, b"/clone/", b"/"), mapped);
}

#[test]
fn only_the_workspaces_own_path_is_pointed_at_the_clone() {
    let text = b"/app:/app/bin --root=/app /apple /src/app file:///app/a";
    let expected = b"/c/app:/c/app/bin --root=/c/app /apple /src/app file:///c/app/a";
    assert_eq!(mapping::relocate(text, b"/app", b"/c"), expected);
}
