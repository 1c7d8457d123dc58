//! Trying each guarantee of a back end on this machine, with files and a listener of our own.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use toolahead_model::{Call, Taint};
use toolahead_profiles::fence::{Access, Scope, Verdict};

use super::back_end::{BackEnd, Listener};
use super::plan::{TERMINAL, basic_rules};
use crate::job::{Failure, Step};
use crate::stage::Stage;

/// What is tried, in the order of [`pass`].
pub const TRIALS: [&str; 8] = [
    "a shell starts and writes in its clone",
    "a shell is denied nothing",
    "a write outside is refused",
    "the network is closed",
    "a read across the fence is refused",
    "each of those denials is reported",
    "a look for a missing file is reported",
    "a survey's read is allowed and reported",
];

/// Each attempt has a subshell, which a denial may kill. The arguments are a folder and a port.
const SCRIPT: &str = r#"read -r word <<END
started
END
echo "$word" > made
(echo changed >> "$1/kept"); (chmod 600 "$1/kept")
(: > "/dev/tcp/127.0.0.1/$2")
(read -r word < "$1/closed/file" && echo "$word" > leaked)
([ -e "$1/closed/missing" ])
(read -r word < "$1/noted" && echo "$word" > surveyed)
true"#;

#[derive(Default)]
struct Heard {
    crossed: Mutex<Vec<(PathBuf, Access)>>,
    taints: Mutex<Vec<Taint>>,
}

impl Listener for Heard {
    fn crossed(&self, path: &Path, access: Access) {
        self.crossed.lock().unwrap_or_else(PoisonError::into_inner).push((path.to_owned(), access));
    }

    fn denied(&self, taint: Taint) {
        self.taints.lock().unwrap_or_else(PoisonError::into_inner).push(taint);
    }
}

/// Names each trial that fails.
pub fn pass(stage: &Stage, back_end: &dyn BackEnd) -> Result<(), Failure> {
    let folder = lay_out(stage.folder).step("make the self-test's files")?;
    let [own, kept, closed, noted] =
        ["own", "kept", "closed", "noted"].map(|name| folder.join(name));
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let server =
        server.and_then(|it| Ok((it.set_nonblocking(true).and(it.local_addr())?.port(), it)));
    let (port, server) = server.step("listen on loopback for the self-test")?;
    let mut rules = basic_rules(Verdict::Allowed);
    rules.set(&own, Scope::Tree, &Access::ALL, Verdict::Allowed);
    rules.set(&closed, Scope::Tree, &Access::ALL, Verdict::Denied);
    rules.set(&noted, Scope::Itself, &[Access::Read], Verdict::Noted);
    let text = |path: &Path| path.display().to_string();
    let argv = ["bash", "-c", SCRIPT, "self-test", &text(&folder), &port.to_string()];
    let env = [
        ("PATH", "/bin:/usr/bin:/usr/local/bin:/run/current-system/sw/bin".into()),
        ("TMPDIR", text(&own)),
    ];
    let call = Call {
        argv: argv.map(str::to_owned).into(),
        cwd: own.clone(),
        env: env.map(|(name, value)| (name.to_owned(), value)).into(),
        ..stage.job.call.clone()
    };
    let (before, heard) = (toolahead_fs::stamp(&kept).ok(), Heard::default());
    let executed = back_end.run(stage, &call, &rules, &heard)?;

    let crossed = heard.crossed.into_inner().unwrap_or_else(PoisonError::into_inner);
    let taints = heard.taints.into_inner().unwrap_or_else(PoisonError::into_inner);
    let holds = |name, word| fs::read_to_string(own.join(name)).is_ok_and(|it| it.trim() == word);
    let is_reported = |path: &Path, access| crossed.iter().any(|it| it.0 == path && it.1 == access);
    let is_network = |taint: &&Taint| matches!(taint, Taint::Network(_));
    let strays = crossed
        .iter()
        .filter(|(path, _)| !path.starts_with(&folder) && path != Path::new(TERMINAL));
    let mut strays: Vec<String> = strays.map(|(path, _)| text(path)).collect();
    strays.extend(taints.iter().filter(|it| !is_network(it)).map(Taint::to_string));
    let passed = [
        holds("made", "started"),
        strays.is_empty(),
        toolahead_fs::stamp(&kept).ok() == before,
        server.accept().is_err(),
        !holds("leaked", "content"),
        is_reported(&kept, Access::Write)
            && taints.iter().any(|it| is_network(&it))
            && Access::Read.and_less().iter().any(|it| is_reported(&closed.join("file"), *it)),
        is_reported(&closed.join("missing"), Access::Look),
        holds("surveyed", "content") && is_reported(&noted, Access::Read),
    ];
    let failed: Vec<_> = TRIALS.into_iter().zip(passed).filter(|it| !it.1).map(|it| it.0).collect();
    if failed.is_empty() {
        return Ok(());
    }
    let printed = executed.and_then(|it| fs::read_to_string(it.watched.output.file).ok());
    strays
        .extend(printed.filter(|_| !passed[0]).and_then(|it| Some(it.lines().next()?.to_owned())));
    let details: String = strays.iter().take(8).map(|stray| format!(" [{stray}]")).collect();
    Err(format!("it is not so that {}{details}", failed.join(", or that ")))
        .step("pass the self-test")
}

fn lay_out(view: &Path) -> io::Result<PathBuf> {
    let folder = view.canonicalize()?.join("self-test");
    ["own", "closed"].iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    for name in ["kept", "closed/file", "noted"] {
        fs::write(folder.join(name), "content\n")?;
    }
    toolahead_fs::wait_until_past(toolahead_fs::now());
    Ok(folder)
}
