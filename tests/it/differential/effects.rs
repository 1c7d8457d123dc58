//! A replay leaves the files that a real run leaves.

use super::{T, never_replays, prepare, python, replays, replays_if};
use crate::support::{Gate, Host, Run, differential};

fn files_are_created_changed_and_removed(host: &Host) {
    let script =
        "echo new > n; echo changed > a; rm b; mkdir -p deep/empty; : > zero; echo end >> c";
    replays(host, "echo one | tee a b c", script);
}

fn modes_are_kept(host: &Host) {
    let script = "echo x > x; chmod 755 x; echo s > s; chmod 400 s; chmod 600 a; chmod 700 d
        mkdir sealed; touch sealed/f; chmod 555 sealed; mkdir -m 1777 shared";
    replays(host, "touch a; mkdir d", script);
}

fn a_rewritten_file_keeps_its_mode(host: &Host) {
    replays(host, "echo one > a; chmod 751 a", "echo two > a");
}

fn a_read_only_file_is_replaced(host: &Host) {
    replays(host, "echo one > a; chmod 444 a", "echo two > b; mv -f b a");
}

fn a_sealed_folder_is_opened_and_sealed_again(host: &Host) {
    // A claim asks for its rights before it changes a mode.
    replays_if(host.is_root(), host, "mkdir -m 555 d", "chmod 755 d && touch d/a && chmod 555 d");
}

fn a_file_that_nobody_may_read_is_created(host: &Host) {
    replays(host, "", "echo x > a; chmod 0 a; mkdir d; touch d/b; chmod 0 d");
}

fn links_are_created_and_retargeted(host: &Host) {
    let script =
        r#"ln -sf b l; ln -s nowhere dangling; ln -s "$PWD/a" absolute; readlink absolute"#;
    replays(host, "touch a b; ln -s a l", script);
}

fn types_are_exchanged(host: &Host) {
    let script = "rm f l; mkdir f l; touch f/a l/b; rm -r d e; echo file > d; ln -s kept e";
    replays(host, "touch f; mkdir -p d/sub e kept; touch d/sub/a e/a kept/a; ln -s kept l", script);
}

fn a_folder_is_removed_and_made_again(host: &Host) {
    replays(
        host,
        "mkdir -p dist/old; touch dist/old/a dist/b",
        "rm -r dist; mkdir -p dist/old; echo new > dist/c; ls -R dist",
    );
}

fn files_are_moved_between_folders(host: &Host) {
    let script = python(
        "import os; os.rename('d/a', 'e/a'); open('d/n', 'w').close(); os.rename('d/n', 'e/n')",
    );
    replays(host, "mkdir d e; echo one > d/a", &script);
}

fn two_files_are_swapped(host: &Host) {
    replays(host, "echo one > a; echo two > b", "mv a t; mv b a; mv t b");
}

fn a_new_folder_is_renamed(host: &Host) {
    replays(
        host,
        "",
        &python("import os; os.makedirs('t/d'); open('t/d/a', 'w').close(); os.rename('t', 'out')"),
    );
}

/// Overlayfs answers EXDEV, which `mv` hides and `rename` does not.
fn an_old_folder_is_renamed(host: &Host) {
    let setup = "mkdir -p dist/sub; echo one > dist/sub/a; touch -d 2001-01-01 dist/sub/a";
    replays(host, setup, &python("import os; os.rename('dist', 'aside'); os.mkdir('dist')"));
    replays(host, setup, "mv dist aside; cat aside/sub/a");
}

fn the_working_folder_is_renamed(host: &Host) {
    let script = "cd p/d; mv ../../p ../../q; /bin/pwd";
    replays(host, "mkdir -p p/d; echo one > p/d/a", &format!("{script}; cat a; echo two > b"));
    replays(host, "mkdir -p p/d", script);
}

fn new_hard_links_stay_linked(host: &Host) {
    replays(host, "", "echo one > a; mkdir d; ln a d/b");
}

fn a_hard_link_to_an_old_file_is_one(host: &Host) {
    replays(host, "echo one > a", "ln a b");
}

fn a_write_reaches_every_hard_link(host: &Host) {
    never_replays(host, "echo one > a; ln a b", "echo two >> a; cat b");
    replays(host, "echo one > a; ln a ../outside/b", "echo two > a");
    for (script, hits) in [
        ("chmod 600 a", true),
        ("echo two > a; rm a", false),
        ("chmod 600 a; echo two > n; mv n a", false),
        ("echo two > a; mv a c", true),
    ] {
        replays_if(hits, host, "echo one > a; ln a b", script);
    }
    replays(host, "mkdir d; echo one > d/a; ln d/a b", "mv d e; echo two > e/a");
}

fn a_rename_parts_hard_links(host: &Host) {
    replays(host, "echo one > a; ln a b", "echo two > n; mv n a; stat -c %h b");
}

fn a_moved_hard_link_stays_linked(host: &Host) {
    replays(host, "echo one > a; ln a b", "mv a c");
}

fn a_linked_output_folder_stays_a_link(host: &Host) {
    replays(
        host,
        "mkdir real; ln -s real out; touch target; ln -s target file",
        "echo x > out/a; echo y > file",
    );
}

fn an_output_link_may_lead_outside(host: &Host) {
    never_replays(host, "ln -s ../outside out", "echo x > out/a");
}

fn a_deliberate_mtime_is_kept(host: &Host) {
    let setup = "git init -q; echo one > a; touch -d 2001-01-01 a; touch b";
    replays(host, setup, "cp -p a copy; touch -d 2002-02-02 b");
    replays(host, setup, "mv a moved");
    replays(host, setup, "chmod +x a");
    replays(host, setup, "mkdir d; touch -d 2003-03-03 d");
}

fn touching_a_file_is_an_effect(host: &Host) {
    replays(host, "echo one | tee a b; touch -d 2001-01-01 a b", "touch a; echo one > b");
}

fn opening_for_writing_is_no_effect(host: &Host) {
    replays(host, "echo one > a; touch -d 2001-01-01 a", "exec 3<> a 4>> a");
}

fn unusual_ways_to_write(host: &Host) {
    let script = python(
        "import mmap, os
with open('a', 'r+b') as file: mmap.mmap(file.fileno(), 0)[:3] = b'two'
os.truncate('b', 2)
os.fchmod(os.open('c', os.O_RDONLY), 0o600)
with open('sparse', 'wb') as file: file.seek(1 << 20); file.write(b'end')",
    );
    replays(host, "echo one | tee a b c", &script);
}

fn special_files_and_attributes(host: &Host) {
    replays(host, "", "mkfifo pipe");
    replays(host, "touch a", &python("import os; os.setxattr('a', 'user.mark', b'1')"));
    let unnamed =
        "import os; f = os.open('.', os.O_TMPFILE | os.O_WRONLY, 0o644); os.write(f, b'x')
os.link(f'/proc/self/fd/{f}', 'named', src_dir_fd=os.open('.', 0), follow_symlinks=True)";
    replays(host, "", &python(unnamed));
}

fn odd_names_are_kept(host: &Host) {
    let script = r#"touch "$(printf 'caf\351')" "$(printf 'a\nb')" ./-rf 'a,b:c\d' .wh.a "$(printf '%0255d' 0)""#;
    replays(host, "touch a", script);
}

fn files_in_temp_are_left_there(host: &Host) {
    replays(host, "", r#"echo report > "$TMPDIR/report"; rm "$(mktemp)""#);
}

fn the_shared_temp_folder_works(host: &Host) {
    let script = r#"f=$(mktemp -p /tmp) && echo one > "$f" && cat "$f" && rm "$f""#;
    replays(host, "", script);
}

fn a_file_renamed_from_temp_into_the_workspace(host: &Host) {
    let moved = "import os, tempfile\nfd, path = tempfile.mkstemp(); os.write(fd, b'one')";
    replays(host, "echo old > a", &python(&format!("{moved}; os.close(fd); os.rename(path, 'a')")));
    let written_later = python(&format!("{moved}; os.rename(path, 'a'); os.write(fd, b'two')"));
    replays(host, "", &written_later);
}

fn an_attribute_on_a_folder(host: &Host) {
    differential(host, |play| {
        prepare(play, "mkdir d", &python("import os; os.setxattr('d', 'user.mark', b'1')"));
        play.ahead(T);
        play.hit(T);
        assert_eq!(
            play.sh("python3 -c \"import os; print(os.listxattr('d'))\""),
            "['user.mark']\n"
        );
    });
}

fn a_failing_run_has_effects_too(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo half > out; exit 3");
        play.ahead(T);
        assert_eq!(play.hit(T).code(), Some(3));
    });
}

fn a_write_outside_happens_once_for_each_call(host: &Host) {
    differential(host, |play| {
        prepare(play, "", "echo line >> ../outside/log");
        for lines in 1..=2 {
            play.ahead(T);
            play.ahead(T);
            play.miss(T);
            assert_eq!(play.read("../outside/log").lines().count(), lines);
        }
    });
}

fn a_denied_write_that_the_command_hides_still_counts(host: &Host) {
    never_replays(host, "", "(echo x > ~/.toolrc) 2>/dev/null; true");
    never_replays(host, "touch ../outside/a", "chmod 600 ../outside/a 2>/dev/null; true");
    replays(host, "touch ../outside/a", "test -w ../outside/a && echo writable");
}

fn protected_files_are_never_written_by_a_replay(host: &Host) {
    let setup = "git init -q; mkdir -p .claude .git/hooks .husky";
    for path in [
        ".git/hooks/pre-commit",
        ".git/config",
        ".husky/pre-commit",
        ".claude/settings.json",
        "toolahead.toml",
    ] {
        never_replays(host, setup, &format!("echo >> {path}"));
    }
}

/// Each script writes without reading, and the live path has changed by the time of the claim.
fn what_an_effect_overwrites_is_validated(host: &Host) {
    for (setup, script, change) in [
        ("echo one > log", "echo run >> log", "echo two >> log"),
        ("", "echo run >> log", "echo first > log"),
        ("echo one > a", "echo run > a", "chmod 600 a"),
        ("", "echo run > a", "mkdir a"),
        ("", "echo run > a", "ln -s ../outside/a a"),
        ("mkdir out", "echo run > out/a", "rmdir out; ln -s ../outside out"),
        ("mkdir out", "echo run > out/a", "rmdir out"),
        ("", "mkdir out && echo made", "mkdir out"),
        ("mkdir out; touch out/a", "rm -r out", "echo precious > out/b"),
        ("echo one > a", "mv a b", "echo two > a"),
        ("echo one > a", "ln a b", "echo two > a"),
        ("echo one > a", "chmod +x a", "echo two > a"),
        ("echo one > a", "echo run > a", "ln a b"),
    ] {
        differential(&host.with("TOOLAHEAD_MAX_WATCHES", 0), |play| {
            prepare(play, setup, script);
            play.ahead(T);
            play.sh(change);
            play.miss(T);
        });
    }
}

fn a_file_that_another_process_holds_open_keeps_its_inode(host: &Host) {
    differential(host, |play| {
        prepare(play, "echo one > log", "echo run >> log");
        let gate = Gate::new();
        let script = format!("exec >> log; {} || echo holder", gate.command());
        let mut holder = play.command("sh").args(["-c", &script]).start();
        gate.wait_reached();
        play.ahead(T);
        play.hit(T);
        gate.open();
        holder.wait();
        assert_eq!(play.read("log"), "one\nrun\nholder\n");
    });
}

fn a_lock_that_is_held_at_the_claim_is_a_miss(host: &Host) {
    let record = "python3 -S -c \"import fcntl, os, sys; f = open('lock', 'a'); fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB); os.system(' '.join(sys.argv[1:]))\"";
    for locker in ["flock -n lock", record] {
        differential(host, |play| {
            prepare(play, "touch lock", &format!("{locker} echo locked"));
            play.ahead(T);
            assert_eq!(play.hit(T).out(), "locked\n");
            play.ahead(T);
            let gate = Gate::new();
            let _holder =
                play.command("sh").args(["-c", &format!("{locker} {}", gate.command())]).capture();
            gate.wait_reached();
            assert_eq!(play.miss(T).out(), "");
        });
    }
}

fn a_lock_that_was_held_during_the_run_is_not_replayed_as_busy(host: &Host) {
    for lock in ["lock", "../outside/lock"] {
        differential(host, |play| {
            prepare(
                play,
                &format!("touch {lock}"),
                &format!("exec 3< {lock}; flock -n 3 && echo locked"),
            );
            let gate = Gate::new();
            let mut holder = play
                .command("sh")
                .args(["-c", &format!("flock {lock} {}", gate.command())])
                .start();
            gate.wait_reached();
            play.ahead(T);
            gate.open();
            holder.wait();
            assert_eq!(play.hit(T).out(), "locked\n");
        });
    }
}

fn a_file_in_shared_memory_is_left_there(host: &Host) {
    differential(host, |play| {
        let path = std::path::Path::new("/dev/shm").join(play.root().file_name().unwrap());
        let shared = tempfile::TempPath::try_from_path(path).unwrap();
        prepare(play, "", &format!("echo kept > {}", shared.display()));
        play.ahead(T);
        play.miss(T);
        assert_eq!(play.read(&shared), "kept\n");
    });
}

fn an_archive_is_unpacked_and_a_tree_copied(host: &Host) {
    let setup = "mkdir -p d/e; echo one > d/e/a; ln d/e/a d/b; ln -s e/a d/l; touch -hd 2001-01-01 d/l d/e/a d/e d; tar cf d.tar d";
    replays(host, setup, "mkdir out; tar xf d.tar -C out; cp -a d copy");
}

fn a_tools_scratch_path_that_the_output_names_exists(host: &Host) {
    let script = r#"d="$TMPDIR/pytest-of-tester/pytest-0"; mkdir -p "$d"; echo log > "$d/a"; echo "see $d/a""#;
    replays(host, "", script);
}

in_every_view!(
    files_are_created_changed_and_removed,
    modes_are_kept,
    a_rewritten_file_keeps_its_mode,
    a_read_only_file_is_replaced,
    a_sealed_folder_is_opened_and_sealed_again,
    a_file_that_nobody_may_read_is_created,
    links_are_created_and_retargeted,
    types_are_exchanged,
    a_folder_is_removed_and_made_again,
    files_are_moved_between_folders,
    two_files_are_swapped,
    a_new_folder_is_renamed,
    an_old_folder_is_renamed,
    the_working_folder_is_renamed,
    new_hard_links_stay_linked,
    a_hard_link_to_an_old_file_is_one,
    a_write_reaches_every_hard_link,
    a_rename_parts_hard_links,
    a_moved_hard_link_stays_linked,
    a_linked_output_folder_stays_a_link,
    an_output_link_may_lead_outside,
    a_deliberate_mtime_is_kept,
    touching_a_file_is_an_effect,
    opening_for_writing_is_no_effect,
    unusual_ways_to_write,
    special_files_and_attributes,
    odd_names_are_kept,
    files_in_temp_are_left_there,
    the_shared_temp_folder_works,
    a_file_renamed_from_temp_into_the_workspace,
    an_attribute_on_a_folder,
    a_failing_run_has_effects_too,
    a_write_outside_happens_once_for_each_call,
    a_denied_write_that_the_command_hides_still_counts,
    protected_files_are_never_written_by_a_replay,
    what_an_effect_overwrites_is_validated,
    a_file_that_another_process_holds_open_keeps_its_inode,
    a_lock_that_is_held_at_the_claim_is_a_miss,
    a_lock_that_was_held_during_the_run_is_not_replayed_as_busy,
    a_file_in_shared_memory_is_left_there,
    an_archive_is_unpacked_and_a_tree_copied,
    a_tools_scratch_path_that_the_output_names_exists,
);
