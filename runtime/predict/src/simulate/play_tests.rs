use proptest::prelude::*;

use super::*;

fn edit(think: f64) -> Step {
    Step { think, ok: true, change: Some(vec!["a.py".to_owned()]), ..Step::default() }
}

fn run(think: f64, took: f64, programs: &[&str]) -> Step {
    let check = |program: &&str| Check { dir: String::new(), argv: vec![(*program).to_owned()] };
    Step { think, took, ok: true, checks: programs.iter().map(check).collect(), ..Step::default() }
}

fn rounds(round: &[Step], times: usize) -> Vec<Vec<Step>> {
    vec![round.iter().cycle().take(round.len() * times).cloned().collect()]
}

#[test]
fn the_first_call_misses_and_each_later_one_saves_its_lead() {
    let totals =
        play(&rounds(&[edit(6.0), run(4.0, 10.0, &["pytest"])], 3), &Options::with_slots(1));
    let expected = Totals {
        sessions: 1,
        calls: 6,
        checks: 3,
        hits: 2,
        runs: 2,
        wall: 60.0,
        check_time: 30.0,
        saved: 8.0,
        oracle: 12.0,
        wasted: 0.0,
    };
    assert_eq!(totals, expected);
}

#[test]
fn every_change_voids_a_run_and_its_time_is_waste() {
    let steps = vec![
        run(0.0, 3.0, &["pytest"]),
        edit(1.0),
        edit(2.0),
        edit(9.0),
        run(1.0, 3.0, &["pytest"]),
    ];
    let totals = play(&[steps], &Options::with_slots(1));
    assert_eq!((totals.saved, totals.wasted), (1.0, 2.0 + 3.0));
}

#[test]
fn a_worktree_has_the_projects_history_and_none_of_its_runs() {
    let pytest = || run(4.0, 3.0, &["pytest"]);
    let within = |step| Step { checkout: Some("a".to_owned()), ..step };
    let hits = |steps: [Step; 3]| play(&[steps.into()], &Options::with_slots(1)).hits;
    assert_eq!(hits([pytest(), within(edit(1.0)), within(pytest())]), 1);
    assert_eq!(hits([pytest(), edit(1.0), within(pytest())]), 0);
}

#[test]
fn a_call_that_also_edits_never_hits() {
    let mixed = Step { mixed: true, ..run(4.0, 2.0, &["pytest"]) };
    let totals = play(&rounds(&[edit(1.0), mixed], 3), &Options::with_slots(3));
    assert_eq!((totals.hits, totals.oracle, totals.wasted), (0, 0.0, 4.0));
}

#[test]
fn an_edit_that_opens_a_chain_leaves_a_lead_to_its_later_checks_alone() {
    let chain = Step { prelude: Some(Prelude::Edit(Vec::new())), ..run(9.0, 4.0, &["a", "b"]) };
    let totals = play(&rounds(&[edit(1.0), chain], 3), &Options::with_slots(3));
    assert_eq!((totals.hits, totals.saved, totals.oracle), (3, 6.0, 6.0));
}

#[test]
fn an_approval_prompt_is_lead_and_a_sub_agent_is_no_wall_time() {
    let test = Step { approval: 3.0, is_nested: true, ..run(0.0, 10.0, &["pytest"]) };
    let totals = play(&rounds(&[edit(1.0), test], 2), &Options::with_slots(1));
    assert_eq!((totals.saved, totals.oracle, totals.wall), (3.0, 6.0, 2.0));
}

fn any_step() -> impl Strategy<Value = Step> {
    let programs = prop::sample::subsequence(vec!["a", "b", "c"], 0..=3).prop_shuffle();
    (0.0..9.0, 0.0..20.0, programs, 0..8).prop_map(|(think, took, programs, kind)| {
        let step = run(think, took, &programs);
        match kind {
            0 | 1 => edit(think),
            2 => Step { approval: think, ..step },
            3 if !programs.is_empty() => Step { prelude: Some(Prelude::Format), ..step },
            4 if !programs.is_empty() => Step { prelude: Some(Prelude::Edit(Vec::new())), ..step },
            5 => Step { ok: false, turn_start: true, ..step },
            _ => step,
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn nothing_beats_the_perfect_guess(steps in prop::collection::vec(any_step(), 1..40)) {
        for clock in [Clock::Recorded, Clock::Compressed] {
            let options = Options { clock, ..Options::with_slots(3) };
            let totals = play(std::slice::from_ref(&steps), &options);
            prop_assert!(totals.saved <= totals.oracle + 1e-6, "{totals:?}");
        }
    }
}

#[test]
fn a_chain_saves_more_than_its_lead_and_more_with_more_slots() {
    let chain = rounds(&[run(0.0, 30.0, &["a", "b", "c"])], 1);
    let saved = |slots, clock| play(&chain, &Options { clock, ..Options::with_slots(slots) }).saved;
    assert_eq!([0, 1, 2].map(|slots| saved(slots, Clock::Compressed)), [0.0, 10.0, 20.0]);
    assert_eq!(saved(1, Clock::Recorded), 20.0);
    assert_eq!(
        play(&chain, &Options::with_slots(3)).oracle,
        20.0,
        "no run beats the perfect guess"
    );
}

#[test]
fn a_long_suite_with_a_short_lead_ends_no_later_than_without() {
    for slowdown in [1.0, 1.1, 1.2, 1.5, 3.0] {
        for lead in [0.1, 1.0, 3.0, 4.5] {
            let sessions = rounds(&[edit(1.0), run(lead, 30.0, &["pytest"])], 100);
            let options = Options { slowdown: Slowdown::Fixed(slowdown), ..Options::with_slots(1) };
            let totals = play(&sessions, &options);
            // Measuring a slowdown that was not known takes a join that may lose.
            let allowed = if lead < 3.9 { 0.0 } else { 0.03 * totals.check_time };
            assert!(totals.saved >= -allowed, "slowdown {slowdown}, lead {lead}: {totals:?}");
        }
    }
}

#[test]
fn each_family_is_slowed_as_it_was_measured() {
    let saved = |program| {
        let sessions = rounds(&[edit(1.0), run(5.0, 10.0, &[program])], 2);
        let options = Options { slowdown: Slowdown::ByFamily, ..Options::with_slots(1) };
        let mut unmeasured = Default::default();
        add_unmeasured(&sessions[0], &mut unmeasured);
        ((play(&sessions, &options).saved * 10.0).round(), unmeasured.get(program).copied())
    };
    let lead_less = |slowdown: f64| ((5.0 - 10.0 * (slowdown - 1.0)) * 10.0).round();
    let vitest = MEASURED.iter().find(|(name, _)| *name == "vitest").unwrap().1;
    assert_eq!(saved("vitest"), (lead_less(vitest), None));
    assert_eq!(saved("rspec"), (lead_less(Slowdown::ByFamily.usual()), Some(20.0)));
}
