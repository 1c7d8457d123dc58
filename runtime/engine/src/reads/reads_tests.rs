use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread::sleep;

use tempfile::TempDir;
use toolahead_model::reads::PENDING_MARKER;
use toolahead_tools::{ToolCall, Workspace};

use super::cost::{Costs, Overhead, Sample};
use super::*;

const ON: Gate = Gate { enabled: true, threshold: 0.3 };
const SLOW: Duration = Duration::from_secs(1);

struct Desk {
    _folder: TempDir,
    project: Project,
    reads: Reads,
}

fn call(tool: &str, arguments: Value) -> ReadCall {
    match ToolCall::parse(tool, arguments.as_object().unwrap()) {
        Ok(ToolCall::Read(call)) => call,
        other => panic!("{other:?}"),
    }
}

fn file(path: &str) -> ReadCall {
    call("read_file", json!({"path": path}))
}

fn search() -> ReadCall {
    call("search", json!({"pattern": "needle"}))
}

fn list() -> ReadCall {
    call("list_files", json!({"pattern": "*.py"}))
}

impl Desk {
    fn new(gate: Gate) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("workspace");
        fs::create_dir_all(root.join("src/deep")).unwrap();
        fs::create_dir(root.join(".git")).unwrap();
        for name in ["a.py", "b.py", "c.py", "d.py", "src/e.py"] {
            fs::write(root.join(name), format!("needle in {name}\n")).unwrap();
        }
        symlink("a.py", root.join("link.py")).unwrap();
        let project = Project::with_home(&root, folder.path().join("home")).unwrap();
        project.create().unwrap();
        Self { _folder: folder, reads: Reads::new(&project, gate), project }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.workspace().join(name)
    }

    fn event(&self, kind: EventKind) {
        self.reads.observe(&Event { session: "mcp-1".to_owned(), kind });
    }

    fn stream(&self, response: u64, position: u64, call: ReadCall) {
        self.reads.streamed(Streamed::Read { response, position, call });
    }

    /// Reports a real call that took `SLOW`.
    fn ran(&self, call: ReadCall) {
        let excerpt = Workspace::new(self.project.workspace()).read(&call).ok();
        self.reads.handle(Request::Ran { call, wall: SLOW, excerpt });
    }

    /// The number of results that are ready, once nothing is in flight.
    fn ready(&self) -> u64 {
        let began = Instant::now();
        while self.reads.status()["in_flight"] != 0 {
            assert!(began.elapsed() < 60 * SLOW, "a read never ended");
            sleep(Duration::from_millis(1));
        }
        self.reads.status()["ready"].as_u64().unwrap()
    }

    /// Whether `call` hits. A hit must be what the tool gives now.
    fn hits(&self, call: ReadCall) -> bool {
        let variables = SEARCH_VARIABLES.map(env::var_os);
        let mut reply = self.reads.handle(Request::Claim { call: call.clone(), variables });
        while let Reply::Waiting(ticket) = reply {
            reply = self.reads.handle(Request::Await(ticket));
        }
        let Reply::Hit { text, .. } = reply else { return false };
        assert_eq!(text, Workspace::new(self.project.workspace()).read(&call).unwrap());
        true
    }
}

#[test]
fn a_streamed_read_is_served_once_however_its_path_is_spelt() {
    let desk = Desk::new(ON);
    let marker = desk.project.runtime_dir().join(PENDING_MARKER);
    desk.stream(0, 0, file("./src//e.py"));
    assert_eq!((desk.ready(), marker.exists()), (1, true));
    assert!(desk.hits(file(desk.path("src/e.py").to_str().unwrap())));
    assert_eq!((desk.hits(file("src/e.py")), marker.exists()), (false, false));

    let mut metrics = Metrics::default();
    desk.reads.report(&mut metrics, SLOW);
    let figures = &metrics.json(SLOW)["per_tool"]["read"];
    assert_eq!((&figures["scheduled"], &figures["served"]), (&json!(1), &json!(1)));
}

#[test]
fn a_result_is_served_exactly_while_its_files_and_folders_match() {
    type Change = fn(&Desk);
    let same_size_and_mtime: Change = |desk| {
        let mtime = desk.path("a.py").metadata().unwrap().modified().unwrap();
        fs::write(desk.path("a.py"), "NEEDLE in a.py\n").unwrap();
        File::open(desk.path("a.py")).unwrap().set_modified(mtime).unwrap();
    };
    let retarget: Change = |desk| {
        fs::remove_file(desk.path("link.py")).unwrap();
        symlink("b.py", desk.path("link.py")).unwrap();
    };
    let swap_folder: Change = |desk| {
        fs::rename(desk.path("src"), desk.path("old")).unwrap();
        symlink("old", desk.path("src")).unwrap();
    };
    let chmod: Change =
        |desk| fs::set_permissions(desk.path("a.py"), Permissions::from_mode(0o0)).unwrap();
    let remove: Change = |desk| fs::remove_file(desk.path("a.py")).unwrap();
    let add: Change = |desk| fs::write(desk.path("src/deep/new.py"), "needle").unwrap();
    let edit_other: Change = |desk| fs::write(desk.path("b.py"), "changed").unwrap();
    let exclude: Change = |desk| {
        fs::create_dir(desk.path(".git/info")).unwrap();
        fs::write(desk.path(".git/info/exclude"), "a.py\n").unwrap();
    };
    let commit: Change = |desk| fs::write(desk.path(".git/index"), "").unwrap();
    let cases = [
        (file("a.py"), same_size_and_mtime, false),
        (file("a.py"), chmod, false),
        (file("a.py"), remove, false),
        (file("a.py"), edit_other, true),
        (file("link.py"), retarget, false),
        (file("link.py"), same_size_and_mtime, false),
        (file("link.py"), add, true),
        (file("src/e.py"), swap_folder, false),
        (search(), same_size_and_mtime, false),
        (search(), add, false),
        (search(), exclude, false),
        (search(), commit, true),
        (list(), add, false),
        (list(), remove, false),
        (list(), edit_other, true),
    ];
    for (number, (call, change, hits)) in cases.into_iter().enumerate() {
        let desk = Desk::new(ON);
        desk.stream(0, 0, call.clone());
        assert_eq!(desk.ready(), 1, "case {number}");
        change(&desk);
        assert_eq!(desk.hits(call), hits, "case {number}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_mapped_for_writing_is_not_kept() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let desk = Desk::new(ON);
    desk.stream(0, 0, file("b.py"));
    assert_eq!(desk.ready(), 1);
    let script = "import mmap, os; m = mmap.mmap(os.open('a.py', os.O_RDWR), 0); m[0] = 78; \
                  os.write(1, b'.'); os.read(0, 1)";
    let mut writer = Command::new("python3");
    writer.args(["-c", script]).current_dir(desk.path("")).stdin(Stdio::piped());
    let mut writer = writer.stdout(Stdio::piped()).spawn().unwrap();
    writer.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    desk.stream(0, 1, file("a.py"));
    assert_eq!(desk.ready(), 1);
    writer.wait().unwrap();
    desk.stream(0, 2, file("a.py"));
    assert_eq!(desk.ready(), 2);
    assert!(desk.hits(file("a.py")));
}

#[test]
fn a_search_is_not_served_to_a_client_with_other_global_excludes() {
    let desk = Desk::new(ON);
    desk.stream(0, 0, search());
    assert_eq!(desk.ready(), 1);
    let variables = SEARCH_VARIABLES.map(|_| Some("/elsewhere".into()));
    assert_eq!(desk.reads.handle(Request::Claim { call: search(), variables }), Reply::Miss);
}

#[test]
fn a_response_starts_three_reads_and_a_corrected_call_keeps_its_place() {
    let desk = Desk::new(ON);
    desk.ran(file("src/e.py"));
    let part = call("read_file", json!({"path": "a.py", "limit": 1}));
    for (position, call) in [(0, file("a.py")), (0, part.clone()), (1, file("b.py")), (2, list())] {
        desk.stream(0, position, call);
    }
    desk.stream(0, 3, file("c.py"));
    desk.stream(1, 0, file("d.py"));
    assert_eq!(desk.ready(), 4);
    let calls = [file("a.py"), part, file("b.py"), list(), file("c.py"), file("d.py")];
    assert_eq!(calls.map(|call| desk.hits(call)), [false, true, true, true, false, true]);
}

#[test]
fn a_read_ahead_gives_way_to_a_real_one_until_its_own_call_joins_it() {
    let desk = Desk::new(ON);
    let began = Instant::now();
    assert!(!desk.hits(file("a.py")));
    desk.stream(0, 0, search());
    sleep(Duration::from_millis(100));
    let waits = desk.reads.status()["ready"] == 0;
    assert!(waits || began.elapsed() > 2 * SLOW);
    assert!(desk.hits(search()));
    assert_eq!(desk.reads.status()["from_stream"], 1);
}

#[test]
fn nothing_is_kept_past_a_closed_gate_an_error_an_edit_or_the_turn() {
    let desk = Desk::new(Gate::default());
    desk.stream(0, 0, file("a.py"));
    assert_eq!((desk.ready(), &desk.reads.status()["gated"]), (0, &json!(1)));

    let desk = Desk::new(ON);
    desk.ran(file("d.py"));
    fs::write(desk.path("../outside.py"), "private").unwrap();
    nix::unistd::mkfifo(&desk.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    (0..)
        .zip(["../outside.py", "pipe", "absent.py"])
        .for_each(|(n, path)| desk.stream(0, n, file(path)));
    assert_eq!(desk.ready(), 0);

    (0..).zip([file("a.py"), file("b.py"), search()]).for_each(|(n, call)| desk.stream(1, n, call));
    assert_eq!(desk.ready(), 3);
    let class = ToolClass::Edit { paths: vec![desk.path("a.py")] };
    desk.event(EventKind::ToolEnd { id: String::new(), name: String::new(), class, ok: None });
    assert_eq!(desk.ready(), 1);
    desk.event(EventKind::TurnEnd);
    assert_eq!(desk.ready(), 0);
}

#[test]
fn hits_tracebacks_and_commentary_start_reads_once_an_mcp_server_is_there() {
    let desk = Desk::new(Gate::default());
    let say = |text: &str| {
        desk.reads.streamed(Streamed::Commentary { session: "s".into(), text: text.into() })
    };
    say("I will open a.py.");
    assert_eq!(desk.ready(), 0);

    desk.ran(file("d.py"));
    say("Both self.x and os.path, like Node.js, matter in `b.py`.");
    assert_eq!(desk.ready(), 1);
    assert!(desk.hits(file("b.py")));

    let excerpt = "e.py:3: AssertionError".to_owned();
    desk.reads.handle(Request::Failed { excerpt, cwd: desk.path("src") });
    assert_eq!(desk.ready(), 1);
    assert!(desk.hits(file("src/e.py")));

    desk.ran(search());
    assert_eq!(desk.ready(), 3);
    assert_eq!(["d.py", "c.py", "a.py"].map(|path| desk.hits(file(path))), [false, true, true]);
}

#[test]
fn a_chain_outlives_the_daemon_and_a_file_of_another_version_is_left_alone() {
    let mut desk = Desk::new(Gate::default());
    let stored = desk.project.state_dir().join("reads.json");
    for (before, learns) in [("not json", true), (r#"{"version": 99}"#, false)] {
        fs::write(&stored, before).unwrap();
        desk.reads = Reads::new(&desk.project, Gate::default());
        desk.event(EventKind::TurnStart);
        desk.ran(list());
        desk.ran(file("c.py"));
        desk.reads.stop();
        assert_eq!(fs::read_to_string(&stored).unwrap() != before, learns);

        desk.reads = Reads::new(&desk.project, Gate::default());
        desk.event(EventKind::TurnStart);
        desk.ready();
        assert_eq!([desk.hits(list()), desk.hits(file("c.py"))], [learns; 2]);
    }
}

#[test]
fn a_tool_rests_while_it_is_quick_or_its_check_costs_as_much() {
    let micros = Duration::from_micros;
    let pays = |samples: &[(usize, u64, Option<u64>)]| {
        let mut costs = Costs::default();
        for &(times, call, check) in samples {
            let ahead = check.map(micros).map(|check| Overhead { recording: check, check });
            let sample = Sample { call: micros(call), ahead };
            (0..times).for_each(|_| costs.record(&search(), sample));
        }
        assert!(costs.pays(&list()), "each tool is judged by itself");
        costs.pays(&search())
    };
    assert!(pays(&[(2, 50, None)]));
    assert!(!pays(&[(3, 50, None)]));
    assert!(pays(&[(3, 50, None), (1, 100_000, None)]));
    assert!(pays(&[(3, 100_000, Some(30_000))]));
    assert!(!pays(&[(3, 100_000, Some(90_000)), (20, 100_000, None)]));
    assert!(pays(&[(3, 100_000, Some(90_000)), (32, 100_000, None)]), "it is tried again");
}

#[test]
fn a_read_is_joined_once_its_lead_covers_its_overhead() {
    let (mut costs, millis) = (Costs::default(), Duration::from_millis);
    assert!(costs.worth_joining(&search(), Duration::ZERO));
    let ahead = Some(Overhead { recording: millis(30), check: millis(10) });
    costs.record(&search(), Sample { call: SLOW, ahead });
    assert_eq!([39, 40].map(|lead| costs.worth_joining(&search(), millis(lead))), [false, true]);
}
