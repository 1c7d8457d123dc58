//! After a hit, the next run of that check is set up beforehand. It must show what a new one would.

use std::fs;

use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{T, learned, prepare, python};
use crate::support::gate::{descendants, is_alive, parent_of};
use crate::support::{Host, Play, differential, mounts, wait_for};

/// Or the daemon would take the spare for a guess of its own.
fn unwatched(host: &Host) -> Host {
    host.with("TOOLAHEAD_MAX_WATCHES", 0)
}

/// The init of the spare, once that waits to be wanted.
fn spare(play: &mut Play) -> Pid {
    let (daemon, mut init) = (play.daemon().process.pid(), None);
    let waits =
        |pid| fs::read_to_string(format!("/proc/{pid}/wchan")).is_ok_and(|it| it.contains("poll"));
    wait_for("the spare", || {
        let all = descendants(daemon);
        let is_held = |pid: &Pid| {
            parent_of(*pid)
                .and_then(parent_of)
                .is_some_and(|it| it != daemon && all.contains(&it) && waits(it))
        };
        init = all.iter().copied().find(is_held).and_then(parent_of);
        init.is_some()
    });
    init.unwrap()
}

fn waits_below(play: &Play, init: Option<Pid>) -> bool {
    let mut above = std::iter::successors(play.gate.waiting().pop(), |pid| parent_of(*pid));
    above.any(|pid| Some(pid) == init)
}

/// Plays a hit, `change`, and another hit, whose run must be the spare or not. The script has a `$GATE`.
fn hits_again(play: &mut Play, call: &str, change: impl FnOnce(&mut Play), is_spare: bool) {
    play.ahead(call);
    play.hit(call);
    let mut init = None;
    play.with_toolahead(|play| init = Some(spare(play)));
    change(play);
    play.ahead_to_gate(call);
    play.with_toolahead(|play| {
        assert_eq!(waits_below(play, init), is_spare, "whether the spare was used");
    });
    play.settle();
    play.hit(call);
}

fn after(host: &Host, setup: &str, script: &str, change: &str, is_spare: bool) {
    differential(&unwatched(host), |play| {
        prepare(play, setup, &format!("{script}\n$GATE"));
        hits_again(play, T, |play| drop(play.sh(change)), is_spare);
    });
}

fn it_sees_the_edits_since_it_was_set_up(host: &Host) {
    differential(&unwatched(host), |play| {
        let script = "$GATE; cat a b ../c 2>&1; ls . ..; stat -c %Y .";
        prepare(play, "mkdir sub; echo 1 | tee sub/a c; touch -d @1000 sub", script);
        let edits = "echo 2 > sub/new; mv sub/new sub/a; echo 3 > sub/b; rm c; touch -d @2000 sub";
        hits_again(play, "cd sub && @ ../t.sh", |play| drop(play.sh(edits)), true);
    });
}

fn a_guess_takes_it(host: &Host) {
    learned(host, "cat a; $GATE; true", |play| {
        play.sh("echo 1 > a");
        play.think();
        play.hit(T);
        let mut init = None;
        play.with_toolahead(|play| init = Some(spare(play)));
        play.sh("echo 2 > a");
        play.with_toolahead(|play| {
            play.gate.wait_reached();
            assert!(waits_below(play, init));
        });
        play.settle();
        play.hit(T);
    });
}

fn its_command_is_no_older_than_its_run(host: &Host) {
    let script = "#!/bin/bash
read -ra own < /proc/$$/stat; $GATE; test -e since && echo $((own[21] >= $(cat since)))";
    differential(&unwatched(host), |play| {
        prepare(play, "", script);
        play.vary_contents("since");
        let mark = "sleep 0.03; cut -d ' ' -f 22 /proc/self/stat > since";
        hits_again(play, T, |play| drop(play.sh(mark)), true);
    });
}

fn what_was_looked_up_beforehand_has_changed(host: &Host) {
    let setup = "mkdir node_modules; echo 1 | tee node_modules/a $OUTSIDE/a";
    let script = "for f in $PWD/node_modules/a $PWD/node_modules/b $OUTSIDE/a $OUTSIDE/b; do
test -s $f && cat $f; done; true";
    for change in ["echo 2 > node_modules/b", ": > $OUTSIDE/a"] {
        let outside = |text: &str| text.replace("$OUTSIDE", "$(dirname $PWD)/outside");
        after(host, &outside(setup), &outside(script), &outside(change), false);
    }
}

/// A call that comes to the tracer makes its thread wait, which the kernel counts.
fn first_looks_stay_in_the_process(host: &Host) {
    let script = "import os, resource, subprocess
def waits(): return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
folder, before = os.path.abspath('FOLDER'), waits()
print(sum(os.path.exists(f'{folder}/{number}') for number in range(400)))
print(sum(len(os.listdir(f'{folder}/{number}')) for number in range(1, 101)))
assert waits() - before < 200 or not os.path.exists('again')
subprocess.run('$GATE', shell=True)";
    for folder in ["node_modules", "src"] {
        differential(&unwatched(host), |play| {
            let setup = format!("mkdir {folder}; cd {folder}; seq 200 | xargs mkdir");
            prepare(play, &setup, &python(&script.replace("FOLDER", folder)));
            hits_again(play, T, |play| play.write("again", ""), true);
        });
    }
}

fn what_the_last_run_looked_up_in_the_workspace_is_edited(host: &Host) {
    let setup = "mkdir d e; echo 1 | tee a b d/a e/a; ln -s d l";
    let script = "for f in a b c a/x d/a d/b e/a l/a; do stat -c '%F %s' $PWD/$f 2>&1; cat $PWD/$f 2>&1; done
ls $PWD/d $PWD/e $PWD/l/ 2>&1";
    let edits =
        "echo 22 > b; echo 3 | tee c d/b; rm -r a e; mkdir a; mv c a/x; echo > e; ln -sfn a l";
    after(host, setup, script, edits, true);
}

fn a_file_that_is_no_longer_read_has_become_a_secret(host: &Host) {
    differential(&unwatched(host), |play| {
        let script = "test -e done || cat $PWD/a $PWD/./a $PWD//a";
        prepare(play, "echo 1 | tee ~/.netrc > a", script);
        play.ahead(T);
        play.hit(T);
        play.with_toolahead(|play| _ = spare(play));
        play.sh("touch done; ln -sf ~/.netrc a");
        play.ahead(T);
        play.hit(T);
    });
}

fn a_file_that_is_no_longer_read_is_written_by_another_name(host: &Host) {
    let script = "if test -e done; then echo 2 >> b; else cat $PWD/a $PWD/./a $PWD//a; fi";
    after(host, "echo 1 > a; ln a b", script, "touch done", true);
}

fn a_folder_is_changed_but_for_its_mtime(host: &Host) {
    let (setup, script) = ("mkdir -p node_modules/p", "stat -c %h $PWD/node_modules/p");
    let change = "cd node_modules; touch -r p ../then; mkdir p/new; touch -r ../then p";
    after(host, setup, script, change, false);
}

fn the_top_of_an_overlay_has_its_present_times(host: &Host) {
    let script = "stat -c %h ~; touch -a .; stat -c %Y .";
    differential(&unwatched(host), |play| {
        prepare(play, "touch -d @1000 .", &format!("{script}; $GATE"));
        play.allow(T);
        play.sh("touch -d @1000 .");
        hits_again(play, T, |play| drop(play.sh("mkdir ~/new; touch -d @2000 .")), true);
    });
}

fn a_path_that_is_no_longer_read_costs_one_miss(host: &Host) {
    differential(&unwatched(host), |play| {
        prepare(play, "mkdir node_modules; touch node_modules/old", "cat $PWD/node_modules/old");
        play.ahead(T);
        play.hit(T);
        prepare(play, "", "true");
        for hits in [false, true] {
            play.with_toolahead(|play| _ = spare(play));
            play.ahead(T);
            play.sh("echo more >> node_modules/old");
            play.hit_if(hits, T);
        }
    });
}

fn its_folder_is_replaced(host: &Host) {
    differential(&unwatched(host), |play| {
        prepare(play, "mkdir sub; echo 1 > sub/a", "$GATE; cat a");
        let replace = "mv sub old; mkdir sub; echo 2 > sub/a";
        hits_again(play, "cd sub && @ ../t.sh", |play| drop(play.sh(replace)), false);
    });
}

fn a_secret_comes_or_is_replaced(host: &Host) {
    after(host, "", "", "mkdir ~/.aws", false);
    after(host, "echo 1 > ~/.netrc", "", "echo 2 > ~/new; mv ~/new ~/.netrc", false);
}

fn the_call_is_another(host: &Host) {
    differential(&unwatched(host), |play| {
        prepare(play, "", "$GATE; echo $MODE");
        play.set("MODE", "old");
        hits_again(play, T, |play| play.set("MODE", "new"), false);
    });
}

fn it_was_killed(host: &Host) {
    differential(&unwatched(host), |play| {
        prepare(play, "", "$GATE");
        let end = |play: &mut Play| {
            let init = spare(play);
            kill(parent_of(init).unwrap(), Signal::SIGKILL).unwrap();
            wait_for("the spare to end", || !is_alive(init));
        };
        hits_again(play, T, |play| play.with_toolahead(end), false);
    });
}

on_hosts!(overlay [overlay_user, overlay] []
    it_sees_the_edits_since_it_was_set_up,
    a_guess_takes_it,
    its_command_is_no_older_than_its_run,
    what_was_looked_up_beforehand_has_changed,
    first_looks_stay_in_the_process,
    what_the_last_run_looked_up_in_the_workspace_is_edited,
    a_file_that_is_no_longer_read_has_become_a_secret,
    a_folder_is_changed_but_for_its_mtime,
    the_top_of_an_overlay_has_its_present_times,
    a_path_that_is_no_longer_read_costs_one_miss,
    a_file_that_is_no_longer_read_is_written_by_another_name,
    its_folder_is_replaced,
    a_secret_comes_or_is_replaced,
    the_call_is_another,
    it_was_killed
);

#[test]
fn it_gives_up_its_view_when_something_is_mounted() {
    mounts::make_private();
    differential(&unwatched(&Host::default()), |play| {
        prepare(play, "", "$GATE");
        let disk = tempfile::tempdir().unwrap();
        let plug_in = |play: &mut Play| {
            let init = spare(play);
            mount(Some("tmpfs"), disk.path(), Some("tmpfs"), MsFlags::empty(), None::<&str>)
                .unwrap();
            wait_for("the spare's view to go", || !is_alive(init));
            nix::mount::umount(disk.path()).unwrap();
        };
        hits_again(play, T, |play| play.with_toolahead(plug_in), false);
    });
}
