//! Dev servers and route warming, with real server processes on loopback.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use toolahead_model::services::{self, Readiness, State};
use toolahead_model::{Event, EventKind, Reply, Request, ToolClass};
use toolahead_store::Project;

use crate::support::{Daemon, Run, World, repository, wait_for};

const SERVER: &str = "command = 'python3 $SERVER $PORT'\nready.port = $PORT\n";
const LONG: Duration = Duration::from_secs(120);

/// A project with the service `web`, which `./e2e.sh` requires.
struct Site {
    world: World,
    port: u16,
}

impl Site {
    fn new(service: &str) -> Self {
        let site = Self { world: World::new(), port: free_port() };
        site.configure(service);
        site
    }

    /// Trusted and served.
    fn served(service: &str) -> (Self, Daemon) {
        let site = Self::new(service);
        site.trust();
        let daemon = site.world.serve();
        (site, daemon)
    }

    fn fill(&self, text: &str) -> String {
        let server = repository().join("tests/services/dev_server.py");
        text.replace("$PORT", &self.port.to_string()).replace("$SERVER", &format!("{server:?}"))
    }

    fn configure(&self, service: &str) {
        let timeout = if service.contains("timeout") { "" } else { "timeout = 120" };
        let commands = "[commands.e2e]\nmatch = './e2e.sh'\nrequires = ['web']";
        self.world.write(
            "toolahead.toml",
            self.fill(&format!("{commands}\n[services.web]\n{timeout}\n{service}\n")),
        );
    }

    fn trust(&self) {
        self.world.toolahead(&["trust"]).ok();
    }

    fn connect(&self) -> toolahead_client::Daemon {
        let project =
            Project::with_home(&self.world.workspace(), self.world.home().join(".toolahead"));
        let mut daemon = toolahead_client::Daemon::connect(&project.unwrap()).unwrap();
        _ = daemon.wait_up_to(LONG * 2);
        daemon
    }

    fn ensure(&self, wait: Duration) -> Readiness {
        let request =
            services::Request::Ensure { command: "cd . && sh e2e.sh | tail".into(), wait };
        match self.connect().ask(&Request::Services(request)).unwrap() {
            Reply::Services(services::Reply::Readiness(readiness)) => readiness,
            other => panic!("{other:?}"),
        }
    }

    fn state_after_waiting(&self) -> State {
        self.ensure(LONG).services[0].state
    }

    /// Reports the end of a tool, and returns when the daemon has taken it in.
    fn report(&self, class: ToolClass, ok: bool) {
        self.tell(EventKind::ToolEnd {
            id: String::new(),
            name: "tool".into(),
            class,
            ok: Some(ok),
        });
    }

    fn tell(&self, kind: EventKind) {
        let mut daemon = self.connect();
        daemon.send(&Request::Event(Event { session: "test".into(), kind })).unwrap();
        daemon.ask(&Request::Stats).unwrap();
    }

    fn edit(&self, file: &str) {
        self.world.write(file, "edited");
        self.report(ToolClass::Edit { paths: vec![self.world.path(file)] }, true);
    }

    fn ran(&self, command: &str, ok: bool) {
        self.report(
            ToolClass::Shell { command: self.fill(command), cwd: self.world.workspace() },
            ok,
        );
    }

    fn status(&self) -> Value {
        self.world.status()["services"]["web"].take()
    }

    fn wait_for_state(&self, state: &str) {
        wait_for(state, || self.status()["state"] == state);
    }

    fn is_listening(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port)).is_ok()
    }

    /// The lines of a file, once the last of them is `last`. The file is then removed.
    fn lines_until(&self, file: &str, last: &str) -> Vec<String> {
        let read = || fs::read_to_string(self.world.path(file)).unwrap_or_default();
        wait_for(last, || read().lines().last() == Some(last));
        let lines = read().lines().map(str::to_owned).collect();
        fs::remove_file(self.world.path(file)).unwrap();
        lines
    }

    fn log(&self) -> String {
        self.world.read(".toolahead/services/web.log")
    }

    #[cfg(target_os = "linux")]
    fn is_alive(&self, pid: &str) -> bool {
        let state = self.world.command("ps").args(["-o", "state=", "-p", pid]).ran().out();
        !state.trim().is_empty() && !state.trim().starts_with('Z')
    }
}

/// Below the range from which the kernel picks, so that nothing takes it meanwhile.
fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 20_000 + (std::process::id() % 100 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) as u16;
    std::iter::repeat_with(next)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

#[test]
fn a_service_runs_only_while_its_exact_config_is_trusted() {
    let service = format!("{SERVER}prewarm = 'start'");
    let site = Site::new(&service);
    let _daemon = site.world.serve();
    site.edit("a.js");
    let untrusted = site.ensure(LONG);
    assert_eq!((untrusted.services[0].state, untrusted.error()), (State::Untrusted, None));
    assert!(untrusted.note().unwrap().contains("toolahead trust"));
    assert_eq!(site.status()["state"], "untrusted");
    assert!(!site.world.path(".toolahead/services").exists());

    site.trust();
    wait_for("the server", || site.is_listening());
    site.wait_for_state("ready");
    assert_eq!(site.world.status()["config"]["services_trusted"], true);
    wait_for("its output", || site.log().contains("listening"));

    site.configure(&format!("{service} # changed"));
    wait_for("the server to end", || !site.is_listening());
    site.trust();
    assert_eq!(site.state_after_waiting(), State::Ready);
    site.world.toolahead(&["untrust"]).ok();
    wait_for("the server to end", || !site.is_listening());
}

#[test]
fn an_edit_starts_the_service_and_warms_its_routes() {
    let (site, _daemon) =
        Site::served(&format!("{SERVER}cwd = 'web'\nwarm_routes = ['/moved', 'auto', '/the end']"));
    site.report(ToolClass::Edit { paths: vec![site.world.path("web/app/failed/page.tsx")] }, false);
    site.edit("../outside/pages/plan.md");
    assert_eq!(site.status()["state"], "stopped");
    site.edit("web/app/(shop)/cart/page.tsx");
    assert_eq!(
        site.lines_until("web/requests.log", "/the%20end"),
        ["/cart", "/moved", "/the%20end"]
    );
}

#[test]
fn an_edit_in_the_shell_warms_its_page_too() {
    let (site, _daemon) = Site::served(&format!("{SERVER}warm_routes = ['auto', '/end']"));
    let command = "echo edited > cart.js && mv cart.js pages/";
    site.world.sh("mkdir pages");
    let class = ToolClass::Shell { command: command.into(), cwd: site.world.workspace() };
    site.tell(EventKind::ToolStart { id: String::new(), name: "tool".into(), class });
    // Until the watcher has reported the page by itself.
    for _ in 0..2 {
        let seen = site.world.stat("mutations");
        site.world.sh(command);
        wait_for("the watcher", || site.world.stat("mutations") > seen);
    }
    site.ran(command, true);
    assert_eq!(site.lines_until("requests.log", "/end"), ["/cart", "/end"]);
}

#[test]
fn a_service_that_starts_with_the_daemon_is_warmed_before_any_edit() {
    let (site, _daemon) =
        Site::served(&format!("{SERVER}prewarm = 'start'\nwarm_routes = ['auto', '/end']"));
    assert_eq!(site.lines_until("requests.log", "/end"), ["/", "/end"]);
}

#[test]
fn a_route_that_was_really_fetched_is_warmed_after_the_next_edit() {
    let (site, _daemon) = Site::served(&format!("{SERVER}warm_routes = ['auto', '/end']"));
    site.edit("lib/price.js");
    site.lines_until("requests.log", "/end");
    site.world.write("look.sh", site.fill("curl -s localhost:$PORT/by-script\n"));
    site.ran("curl 'http://localhost:$PORT/often?secret=1'", true);
    site.ran("curl http://127.0.0.1:$PORT/often && sh look.sh", true);
    site.ran("curl http://localhost:$PORT/failed", false);
    site.ran("echo http://localhost:$PORT/printed; curl http://localhost:1/elsewhere", true);
    site.edit("lib/other.js");
    assert_eq!(site.lines_until("requests.log", "/end"), ["/end"]);
    site.edit("lib/price.js");
    assert_eq!(site.lines_until("requests.log", "/end"), ["/often", "/by-script", "/end"]);
}

#[test]
fn a_newer_edit_ends_the_round() {
    let (site, _daemon) = Site::served(&format!("{SERVER}warm_routes = ['auto', '/end']"));
    site.edit("pages/hang.js");
    // A slow page neither holds up the round nor is given up.
    assert_eq!(site.lines_until("requests.log", "/end"), ["/hang", "/end"]);
    site.edit("pages/next.js");
    let requests = || fs::read_to_string(site.world.path("requests.log")).unwrap_or_default();
    wait_for("the new round", || {
        requests().contains("hung up")
            && requests().contains("/next\n")
            && requests().contains("/end")
    });
    assert_eq!(requests().replace("hung up\n", ""), "/next\n/end\n");
}

#[test]
fn a_manual_service_starts_for_its_command_and_a_slow_one_is_left_running() {
    let service = "command = 'python3 $SERVER $PORT'\nready.http = 'http://localhost:$PORT/health'\nprewarm = 'manual'";
    let (site, _daemon) = Site::served(service);
    site.edit("a.js");
    assert_eq!(site.status()["state"], "stopped");
    let error = site.ensure(Duration::from_millis(200)).error().unwrap();
    let log = site.world.path(".toolahead/services/web.log");
    assert_eq!(error, format!("declared service(s) not ready: web=timeout. See {}", log.display()));
    wait_for("an answer of 503", || fs::read_to_string(&log).unwrap_or_default().contains("503"));
    let starting = site.status();
    assert_eq!(starting["state"], "starting");

    site.world.write("healthy", "");
    let ready = site.ensure(LONG);
    assert_eq!((ready.error(), ready.note()), (None, None));
    assert_eq!(site.status()["pid"], starting["pid"]);

    site.edit("a.js");
    let fresh = Readiness { edit_age: Some(Duration::from_secs(1)), ..site.ensure(LONG) };
    assert!(fresh.note().unwrap().contains("earlier build"));
    assert_eq!(Readiness { edit_age: Some(Duration::from_secs(4)), ..fresh }.note(), None);
}

#[test]
fn a_manual_service_starts_when_its_command_is_predicted() {
    let (site, daemon) = Site::served(&format!("{SERVER}prewarm = 'manual'"));
    site.world.write("e2e.sh", "#!/bin/sh\n");
    for _ in 0..2 {
        site.edit("a.js");
        assert!(site.world.run(&["./e2e.sh"]).status.success());
    }
    drop(daemon);
    let _daemon = site.world.serve();
    site.edit("a.js");
    site.wait_for_state("ready");
    assert_eq!(site.world.stat("sandbox_runs"), 0);
}

#[test]
fn the_declared_timeout_bounds_a_wait() {
    let (site, _daemon) =
        Site::served("command = 'sleep 600'\nready.command = 'test -f up'\ntimeout = 0.3");
    assert_eq!(site.ensure(LONG * 10).services[0].state, State::Timeout);
    site.world.write("up", "");
    site.wait_for_state("ready");
}

#[test]
fn a_crash_loop_is_cut_short_and_a_new_config_gets_a_new_chance() {
    let (site, _daemon) =
        Site::served("command = 'echo no such module >&2; exit 7'\nready.port = $PORT");
    let states = [(); 4].map(|()| site.state_after_waiting());
    assert_eq!(states, [State::Failed, State::Failed, State::Disabled, State::Disabled]);
    assert_eq!(site.log().lines().filter(|line| *line == "no such module").count(), 3);
    assert!(site.log().contains("web exited with code 7"));
    assert_eq!(site.status()["failures"], 3);
    site.configure(SERVER);
    site.trust();
    assert_eq!(site.state_after_waiting(), State::Ready);
}

#[test]
fn a_service_that_died_is_started_again_once_for_all_who_wait() {
    let (site, _daemon) = Site::served(SERVER);
    assert_eq!(site.state_after_waiting(), State::Ready);
    kill(Pid::from_raw(site.status()["pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    site.wait_for_state("exited");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(site.state_after_waiting(), State::Ready));
        }
    });
    assert_eq!(site.log().matches("[ToolAhead] starting").count(), 2);
}

#[test]
fn the_users_own_server_is_used_and_left_alone() {
    let site = Site::new("command = 'touch started'\nready.port = $PORT\nwarm_routes = ['/end']");
    let mut own = site
        .world
        .command("sh")
        .args(["-c", &site.fill("exec python3 $SERVER $PORT >/dev/null 2>&1")])
        .start();
    wait_for("the user's server", || site.is_listening());
    site.trust();
    let daemon = site.world.serve();
    site.edit("a.js");
    site.lines_until("requests.log", "/end");
    assert_eq!(
        (site.state_after_waiting(), site.status()["pid"].take()),
        (State::Ready, Value::Null)
    );
    drop(daemon);
    assert!(!own.has_ended() && !site.world.path("started").exists());
}

#[test]
fn a_cwd_that_leads_out_of_the_workspace_starts_nothing() {
    let (site, _daemon) = Site::served("command = 'touch started'\ncwd = 'link'");
    site.world.sh("ln -s ../outside link");
    assert_eq!(site.state_after_waiting(), State::Failed);
    assert!(site.log().contains("outside the workspace"));
    assert!(!site.world.outside().join("started").exists());
}

/// The service puts itself in the background, and leaves a child that ignores SIGTERM in another session.
#[cfg(target_os = "linux")]
#[test]
fn every_descendant_ends_with_the_daemon() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let (site, mut daemon) = Site::served("command = 'sh start.sh'\nready.port = $PORT");
        let script = "setsid sh -c 'trap \"\" TERM; echo $$ >>pids; echo all >>pids; exec sleep 600' &\npython3 $SERVER $PORT &";
        site.world.write("start.sh", site.fill(script));
        assert_eq!(site.state_after_waiting(), State::Ready);
        let stubborn = site.lines_until("pids", "all").remove(0);
        assert!(site.is_alive(&stubborn) && site.is_listening());
        daemon.end_with(signal);
        wait_for("the service to end", || !site.is_alive(&stubborn) && !site.is_listening());
    }
}

#[test]
fn a_service_ends_even_if_its_keeper_is_killed() {
    let (site, _daemon) = Site::served(
        "command = 'echo $PPID >keeper; python3 $SERVER $PORT; exit'\nready.port = $PORT",
    );
    assert_eq!(site.state_after_waiting(), State::Ready);
    kill(Pid::from_raw(site.world.read("keeper").trim().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
    wait_for("the server to end", || !site.is_listening());
}
