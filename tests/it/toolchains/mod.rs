//! Real toolchains hit, and leave what they leave when run for real.

mod compiled;
mod node;
mod projects;
mod python;
mod table;

use crate::support::{Host, Play, number_from};

/// A host on which every call is worth learning, however quick the project is.
fn eager(host: &Host) -> Host {
    host.with("PREFETCH_MIN_COMMAND_MS", 0)
}

/// Plays an agent's loop of edit, think and check. Each of `calls` must hit in nine rounds of ten.
///
/// `edit` gets a number that changes in length every round, since Python cannot tell apart two
/// edits of one length in one second. The last call must print it, and fail when it is odd.
#[track_caller]
fn edit_test_loop(play: &mut Play, calls: &[&str], edit: impl Fn(&Play, u64)) {
    let usual = if play.host.thorough { 10 } else { 2 };
    let rounds = number_from("TOOLAHEAD_TEST_ROUNDS").unwrap_or(usual);
    let mut misses = Vec::new();
    calls.iter().for_each(|call| play.allow(call));
    // The first round teaches the calls and fills the caches.
    for round in 0..=rounds {
        let number = 7700 * 10_u64.pow(round as u32 % 4) + round;
        edit(play, number);
        for (index, call) in calls.iter().enumerate() {
            match (round, index) {
                (0, _) => {}
                (_, 0) => play.think(),
                _ => play.think_on(),
            }
            let (ran, hit) = play.attempt(call);
            if round > 0 && hit == Some(false) {
                misses.push(format!("round {round}: {}", play.why()));
            }
            if index + 1 == calls.len() {
                assert!((ran.out() + &ran.err()).contains(&number.to_string()), "{ran:?}");
                assert_eq!(ran.status.success(), number.is_multiple_of(2), "{ran:?}");
            }
        }
    }
    eprintln!("{calls:?} missed {} times in {rounds} rounds, half of them red", misses.len());
    assert!(
        misses.len() as u64 <= rounds / 10,
        "{calls:?} missed too often:\n{}",
        misses.join("\n")
    );
}

/// The call hits when it is run ahead, cold and then warm. Returns what it printed the second time.
#[track_caller]
fn hits_twice(play: &mut Play, call: &str, edit: &str) -> String {
    play.ahead(call);
    play.hit(call);
    play.sh(edit);
    play.ahead(call);
    let ran = play.hit(call);
    ran.out() + &ran.err()
}
