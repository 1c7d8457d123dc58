//! Commands that read or write a repository.

use super::{T, prepare, replays, stays_exact, voided_by};
use crate::support::{Host, Play, differential};

const REPOSITORY: &str =
    "git init -qb main; mkdir d; echo one | tee a d/b; git add a d; git commit -qm first";

/// The index records inodes and times.
fn repository(play: &mut Play, script: &str) {
    play.vary_contents(r"\.git/(worktrees/\w+/)?index$");
    prepare(play, REPOSITORY, script);
}

fn git_finds_the_repository(host: &Host) {
    differential(host, |play| {
        repository(play, "git log -1 && git rev-parse --show-toplevel");
        play.ahead(T);
        assert!(play.hit(T).out().contains("first"));
        play.ahead(T);
        play.sh("git commit -q --allow-empty -m second");
        assert!(play.miss(T).out().contains("second"));
    });
}

fn status_shows_no_placeholders_and_follows_edits(host: &Host) {
    differential(host, |play| {
        repository(play, "git status --short --ignored; git diff; ls -A");
        play.sh("echo two > a; touch new");
        play.ahead(T);
        assert!(play.hit(T).out().contains("+two"));
        play.ahead(T);
        play.sh("git add a");
        assert!(play.miss(T).out().contains("M  a"));
        play.real(T);
    });
}

fn the_index_is_sound_after_a_replay(host: &Host) {
    differential(host, |play| {
        repository(
            play,
            "echo two > a; git add a; git commit -qm second; git mv d e; git stash -q; git stash pop -q",
        );
        play.ahead(T);
        assert!(play.either(T).status.success());
        play.real("git status --short");
        play.real("git diff-files --name-only");
        assert!(play.real("git fsck --no-dangling").status.success());
    });
}

fn a_linked_worktree(host: &Host) {
    differential(host, |play| {
        play.vary_contents(r"/index$");
        play.sh(&format!("cd ../outside; {REPOSITORY}; git worktree add -q ../ws"));
        prepare(play, "", "git log --format=%s; git status --short");
        play.ahead(T);
        play.either(T);
        prepare(play, "", "git log --format=%s");
        play.ahead(T);
        play.hit(T);
        play.ahead(T);
        play.sh("git commit -q --allow-empty -m second");
        assert_eq!(play.miss(T).out(), "second\nfirst\n");
    });
}

fn the_users_git_settings_are_an_input(host: &Host) {
    voided_by(host, "", "git config core.abbrev", "git config --global core.abbrev 12");
}

fn a_throwaway_repository_in_temp(host: &Host) {
    replays(
        host,
        "",
        &format!(r#"d=$(mktemp -d); cd "$d"; {REPOSITORY}; git log --oneline; rm -rf "$d""#),
    );
}

fn listings_outside_the_workspace_show_no_masks(host: &Host) {
    stays_exact(host, "mkdir ~/.ssh; touch ~/.netrc", r#"ls -A ~ "$TMPDIR" ../outside"#);
}

/// An agent's own sandbox puts empty files where it forbids writes, for as long as a command runs.
fn the_agents_placeholders_count_only_if_they_show(host: &Host) {
    differential(host, |play| {
        prepare(play, "", r#"names=$(ls -A); [ -z "$1" ] || echo "$names""#);
        play.allow("./t.sh show");
        play.ahead(T);
        play.sh("touch .bashrc .zshrc; chmod 444 .bashrc .zshrc");
        play.hit(T);
        play.sh("rm -f .bashrc .zshrc");
        play.ahead("./t.sh show");
        play.sh("touch .bashrc .zshrc; chmod 444 .bashrc .zshrc");
        play.miss("./t.sh show");
    });
}

on_every_host!(
    git_finds_the_repository,
    status_shows_no_placeholders_and_follows_edits,
    the_index_is_sound_after_a_replay,
    a_linked_worktree,
    the_users_git_settings_are_an_input,
    a_throwaway_repository_in_temp,
    listings_outside_the_workspace_show_no_masks,
    the_agents_placeholders_count_only_if_they_show,
);
