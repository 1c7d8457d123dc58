use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use toolahead_model::Usage;

use super::*;
use crate::budget::Ledger;
use crate::{History, Observation, Outcome, Settings};

const ONE_SLOT: Budget = Budget { slots: 1, cores: 2 };
const THREE_SLOTS: Budget = Budget { slots: 3, cores: 8 };

fn check(line: &str) -> Check {
    Check { dir: String::new(), argv: line.split(' ').map(str::to_owned).collect() }
}

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A predictor with a clock that moves a second at each observation.
#[derive(Default)]
struct Desk {
    predictor: Predictor,
    now: Duration,
}

impl Desk {
    fn tell(&mut self, observation: Observation) {
        self.now += secs(1.0);
        self.predictor.observe(self.now, observation);
    }

    fn edit(&mut self, path: &str) {
        self.tell(Observation::Changed(vec![path.to_owned()]));
    }

    fn ended(&mut self, line: &str, ok: bool, wall: Option<f64>) {
        self.tell(Observation::Called(check(line)));
        self.tell(Observation::Ran { check: check(line), ok, wall: wall.map(secs) });
    }

    fn ran(&mut self, line: &str, seconds: f64) {
        self.ended(line, true, Some(seconds));
    }

    fn ran_ahead(&mut self, line: &str, seconds: f64, outcome: Outcome) {
        let wall = secs(seconds);
        let usage = Usage { wall, cpu: wall, most_overhead: wall };
        self.tell(Observation::RanAhead { check: check(line), usage, outcome });
    }

    fn plan(&self, budget: Budget, agent: AgentLoad, running: &[Check]) -> Plan {
        let run = |check: &Check| Running { check: check.clone(), started: self.now };
        let running: Vec<_> = running.iter().map(run).collect();
        let admitted = &|check: &Check| check.argv[0] != "denied";
        self.predictor.plan(&Situation {
            now: self.now,
            budget,
            agent,
            admitted,
            running: &running,
            prepared: &[],
        })
    }

    fn starts(&self, budget: Budget) -> Vec<String> {
        self.plan(budget, AgentLoad::Idle, &[]).start.iter().map(Check::to_string).collect()
    }
}

#[test]
fn a_call_made_once_runs_ahead_after_the_next_change_and_not_before() {
    let mut desk = Desk::default();
    desk.ran("pytest", 0.2);
    assert_eq!(desk.starts(THREE_SLOTS), [""; 0]);
    desk.edit("README.md");
    assert_eq!(desk.starts(ONE_SLOT), ["pytest"]);
}

#[test]
fn a_first_call_that_had_nothing_to_build_is_not_taken_for_a_quick_one() {
    let mut desk = Desk::default();
    desk.ran("make", 0.01);
    desk.edit("a.c");
    assert_eq!(desk.starts(ONE_SLOT), ["make"]);
    desk.ran("make", 0.01);
    desk.edit("a.c");
    assert_eq!(desk.starts(ONE_SLOT), [""; 0]);
}

#[test]
fn quick_and_refused_calls_do_not_run_ahead_or_hide_the_others() {
    let mut desk = Desk::default();
    desk.edit("a.py");
    desk.ran("ruff", 0.1);
    desk.ran("pytest", 2.0);
    desk.ran("denied", 2.0);
    desk.edit("a.py");
    assert_eq!(desk.starts(THREE_SLOTS), ["pytest"]);
    desk.predictor.settings = Settings { min_command: Duration::ZERO, ..Settings::default() };
    assert!(desk.starts(THREE_SLOTS).contains(&"ruff".to_owned()));
}

#[test]
fn the_test_of_the_file_just_edited_runs_ahead_though_it_was_never_called() {
    let mut desk = Desk::default();
    for name in ["a", "b", "c", "d"] {
        desk.edit(&format!("tests/test_{name}.py"));
        let line = format!("pytest tests/test_{name}.py");
        assert_eq!(desk.predictor.is_agents_own(&check(&line)), name != "a");
        if name >= "c" {
            assert_eq!(desk.starts(ONE_SLOT), [line.as_str()]);
        }
        desk.ran(&line, 2.0);
    }
    desk.edit("tests/test_e.py");
    desk.edit("README.md");
    assert_eq!(desk.predictor.history.records.len(), 4, "a guess is not learned");
}

#[test]
fn a_steady_loop_opens_the_next_session() {
    let mut desk = Desk::default();
    for _ in 0..2 {
        desk.edit("calc.py");
        desk.ran("pytest", 8.0);
    }
    desk.tell(Observation::SessionStart);
    desk.tell(Observation::TurnStart);
    for _ in 0..6 {
        desk.tell(Observation::Looked);
        assert_eq!(desk.starts(ONE_SLOT), ["pytest"]);
    }
}

#[test]
fn a_steady_loop_runs_ahead_after_every_edit() {
    for edits in [1, 3, 12] {
        let mut desk = Desk::default();
        desk.ran("pytest", 4.0);
        for round in 0..60 {
            for edit in 0..edits {
                if edit > 0 {
                    desk.tell(Observation::Dropped { check: check("pytest"), wall: secs(4.0) });
                }
                desk.edit("a.py");
                assert_eq!(
                    desk.starts(ONE_SLOT),
                    ["pytest"],
                    "round {round}, edit {edit} of {edits}"
                );
            }
            desk.ended("pytest", true, None);
        }
    }
}

#[test]
fn a_loop_of_two_checks_takes_one_slot_in_turn() {
    let mut desk = Desk::default();
    for round in 0..30 {
        desk.ran("ruff check", 1.0);
        desk.ran("pytest -q", 2.0);
        desk.edit("a.py");
        let mut started = Vec::new();
        while let Some(line) = desk.starts(ONE_SLOT).pop() {
            desk.ran_ahead(&line, 1.0, Outcome::Clean);
            started.push(line);
        }
        started.sort();
        assert_eq!(started, ["pytest -q", "ruff check"], "round {round}");
    }
}

#[test]
fn a_long_check_needs_a_better_chance_than_a_quick_one() {
    let starts = |waste, seconds| {
        let mut desk = Desk::default();
        for _ in 0..10 {
            desk.edit("a.c");
            desk.ran("denied", 1.0);
            desk.ran("make test", seconds);
        }
        desk.tell(Observation::Dropped { check: check("denied"), wall: secs(waste) });
        desk.edit("a.c");
        desk.starts(ONE_SLOT) == ["make test"]
    };
    assert_eq!([starts(0.0, 2.0), starts(0.0, 100.0)], [true, true]);
    assert_eq!([starts(1e4, 2.0), starts(1e4, 100.0)], [true, false]);
}

#[test]
fn length_counts_for_less_while_the_agent_waits_for_a_check() {
    let mut desk = Desk::default();
    let thrift = |desk: &Desk| [1.0, 60.0].map(|seconds| desk.predictor.thrift(seconds));
    let [quick, long] = thrift(&desk);
    desk.tell(Observation::Called(check("make lint")));
    let [quick_waiting, long_waiting] = thrift(&desk);
    assert!(long_waiting > 2.0 * long && quick_waiting < 1.1 * quick);
}

#[test]
fn a_run_in_progress_goes_on_at_odds_that_would_not_start_it() {
    let mut desk = Desk::default();
    desk.ran("pytest", 20.0);
    desk.ran("pytest", 20.0);
    desk.tell(Observation::Dropped { check: check("pytest"), wall: secs(PATIENCE.into()) });
    let mut starts = || {
        desk.edit("a.py");
        !desk.starts(ONE_SLOT).is_empty()
    };
    assert!(starts() && (0..100).any(|_| !starts()));
    assert_eq!(desk.plan(ONE_SLOT, AgentLoad::Idle, &[check("pytest")]), Plan::default());
}

#[test]
fn length_does_not_cost_the_likelier_check_its_slot() {
    let mut desk = Desk::default();
    for round in 0..12 {
        desk.edit("a.c");
        if round % 4 == 0 {
            desk.ran("make lint", 1.0);
        }
        desk.ran("make test", 20.0);
    }
    desk.edit("a.c");
    assert_eq!(desk.starts(THREE_SLOTS), ["make test", "make lint"]);
}

#[test]
fn a_steady_loop_runs_ahead_however_long_its_check_and_however_high_the_bar() {
    let mut desk = Desk::default();
    desk.ran("pytest", 600.0);
    desk.tell(Observation::Dropped { check: check("ruff"), wall: secs(1e6) });
    for round in 0..20 {
        desk.edit("a.py");
        assert_eq!(desk.starts(ONE_SLOT), ["pytest"], "round {round}");
        desk.ran("pytest", 600.0);
    }
    desk.tell(Observation::SessionStart);
    assert_eq!(desk.starts(ONE_SLOT), [""; 0]);
    desk.tell(Observation::TurnStart);
    assert_eq!(desk.starts(ONE_SLOT), ["pytest"]);
}

#[test]
fn the_bar_rises_faster_above_the_allowance_than_it_falls_below() {
    let bar = |wasted| {
        let mut ledger = Ledger::default();
        ledger.called(10_000.0);
        ledger.wasted(wasted);
        ledger.bar(1) / Ledger::default().bar(1)
    };
    let [below, above] = [9_500.0, 14_000.0].map(bar);
    assert!((0.5..1.0).contains(&below) && above > 2.0, "{below} and {above}");
}

#[test]
fn what_just_failed_comes_before_what_is_usual() {
    let first_after = |ok| {
        let mut desk = Desk::default();
        for _ in 0..6 {
            desk.edit("a.py");
            desk.ran("make test", 3.0);
        }
        desk.ended("make lint", ok, Some(3.0));
        desk.edit("a.py");
        desk.starts(ONE_SLOT)
    };
    assert_eq!([first_after(true), first_after(false)], [["make test"], ["make lint"]]);
}

#[test]
fn a_check_runs_ahead_again_only_for_an_agent_that_repeats_it() {
    for repeats in [true, false] {
        let mut desk = Desk::default();
        for _ in 0..10 {
            desk.edit("a.py");
            (0..=u8::from(repeats)).for_each(|_| desk.ended("pytest", false, Some(20.0)));
        }
        desk.edit("a.py");
        desk.ended("pytest", false, Some(20.0));
        assert_eq!(desk.starts(ONE_SLOT).len(), usize::from(repeats));
        desk.ran("pytest", 20.0);
        assert_eq!(desk.starts(ONE_SLOT), ["pytest"], "it has just been repeated");
    }
}

#[test]
fn a_chains_later_check_is_guessed_too_since_a_hit_on_the_first_leaves_it_no_lead() {
    for seconds in [2.0, 20.0] {
        let mut desk = Desk::default();
        for _ in 0..10 {
            desk.edit("a.py");
            desk.tell(Observation::Announced(vec![check("ruff"), check("pytest")]));
            desk.ran("ruff", 2.0);
            desk.ran("pytest", seconds);
        }
        desk.edit("a.py");
        assert_eq!(desk.starts(THREE_SLOTS), ["ruff", "pytest"], "{seconds} s");
    }
}

#[test]
fn an_edit_picks_the_tests_of_its_own_package() {
    let mut desk = Desk::default();
    for package in ["api", "api", "db", "api", "db", "db"] {
        desk.edit(&format!("{package}/x.go"));
        desk.ran(&format!("go test ./{package}/..."), 3.0);
    }
    for package in ["api", "db"] {
        desk.edit(&format!("{package}/y.go"));
        assert_eq!(desk.starts(ONE_SLOT), [format!("go test ./{package}/...")]);
    }
}

#[test]
fn history_carries_over_to_a_new_daemon() {
    let mut desk = Desk::default();
    desk.ran("pytest", 2.0);
    let stored = serde_json::to_string(desk.predictor.history()).unwrap();
    desk.predictor = Predictor::new(serde_json::from_str(&stored).unwrap(), Settings::default());
    desk.tell(Observation::SessionStart);
    desk.edit("a.py");
    assert_eq!(desk.starts(ONE_SLOT), ["pytest"]);
}

#[test]
fn a_check_that_is_never_called_again_stops_running_ahead() {
    let mut desk = Desk::default();
    desk.ran("pytest", 5.0);
    let started = [(); 200].map(|()| {
        desk.edit("a.py");
        let started = !desk.starts(ONE_SLOT).is_empty();
        if started {
            desk.tell(Observation::Dropped { check: check("pytest"), wall: secs(5.0) });
        }
        started
    });
    assert!(started[0] && !started[40..].contains(&true), "{started:?}");
}

#[test]
fn a_check_that_keeps_tainting_is_only_retried_ever_more_rarely() {
    let mut desk = Desk::default();
    let mut tried = Vec::new();
    for round in 0..80 {
        desk.ran("pytest", 2.0);
        desk.edit("a.py");
        if !desk.starts(ONE_SLOT).is_empty() {
            desk.ran_ahead("pytest", 2.0, Outcome::Tainted);
            assert_eq!(desk.starts(ONE_SLOT), [""; 0], "once for each change");
            tried.push(round);
        }
    }
    assert_eq!(tried, [0, 1, 2, 18, 50]);
    desk.ran_ahead("pytest", 2.0, Outcome::Clean);
    assert!(!desk.predictor.is_demoted(&check("pytest")));
}

#[test]
fn guesses_give_way_to_the_agent_unless_cores_are_spare() {
    let mut desk = Desk::default();
    desk.ran("pytest", 9.0);
    desk.edit("a.py");
    desk.tell(Observation::Called(check("cargo build")));
    let running = [check("pytest")];
    assert_eq!(desk.plan(ONE_SLOT, AgentLoad::Heavy, &running).cancel, running);
    assert_eq!(desk.plan(THREE_SLOTS, AgentLoad::Heavy, &running), Plan::default());
}

#[test]
fn later_segments_start_at_once_and_new_ones_only_when_the_chain_runs() {
    let mut desk = Desk::default();
    desk.ran("make build", 2.0);
    desk.ran("make lint", 2.0);
    desk.edit("a.c");
    let [build, lint, new] = ["make build", "make lint", "make test"].map(check);
    desk.tell(Observation::Announced(vec![build.clone(), lint.clone(), new.clone()]));
    assert_eq!(desk.starts(THREE_SLOTS), ["make lint"]);
    assert!(!desk.predictor.is_agents_own(&new));

    desk.tell(Observation::Called(build));
    assert!(desk.predictor.is_agents_own(&new));
    let two_cores = Budget { slots: 2, cores: 2 };
    assert_eq!(desk.plan(two_cores, AgentLoad::Heavy, &[]).start, [lint, new.clone()]);

    desk.tell(Observation::Announced(Vec::new()));
    assert!(!desk.predictor.is_agents_own(&new));
    assert_eq!(desk.predictor.history.record(&new), None, "it was never reached");
}

#[test]
fn a_run_is_joined_only_if_its_lead_pays_for_its_slowdown() {
    let mut desk = Desk::default();
    desk.ran("pytest", 30.0);
    let joins = |desk: &Desk| {
        [1.0, 5.0, 7.0].map(|lead| desk.predictor.worth_joining(&check("pytest"), secs(lead)))
    };
    assert_eq!(joins(&desk), [false, true, true]);
    desk.ran_ahead("pytest", 36.0, Outcome::Clean);
    assert_eq!(joins(&desk), [false, false, true]);
    assert_eq!(
        desk.predictor.native(&check("pytest")).map(|native| native.as_secs_f32().round()),
        Some(30.0)
    );
    desk.ran_ahead("pytest", 30.3, Outcome::Clean);
    desk.ran("pytest", 30.0);
    for _ in 0..3 {
        desk.ran_ahead("pytest", 30.3, Outcome::Clean);
    }
    assert_eq!(joins(&desk), [true, true, true]);
}

#[test]
fn a_suite_that_has_grown_is_not_taken_for_a_slow_sandbox() {
    let mut desk = Desk::default();
    desk.ran("pytest", 0.8);
    let usage = Usage { wall: secs(8.0), cpu: secs(8.0), most_overhead: secs(0.5) };
    desk.tell(Observation::RanAhead { check: check("pytest"), usage, outcome: Outcome::Clean });
    assert!(desk.predictor.worth_joining(&check("pytest"), secs(1.0)));
    assert!(desk.predictor.native(&check("pytest")) > Some(secs(7.4)));
}

#[test]
fn a_flood_of_one_off_calls_is_bounded_and_spares_the_suite() {
    let mut desk = Desk::default();
    for round in 0..700 {
        if round % 300 < 10 {
            desk.ran("make test", 2.0);
        }
        desk.edit(&format!("{round}/a.{round}"));
        desk.ran(&format!("pytest -k {round}"), 1.0);
        assert!(desk.predictor.has_run(&check("make test")));
    }
    desk.ran(&"x".repeat(5000), 1.0);
    let History { records, tallies, .. } = desk.predictor.history();
    assert_eq!((records.len(), tallies.iter().count()), (256, 1024));
    assert!(!desk.predictor.has_run(&check(&"x".repeat(5000))));
}

fn observation() -> impl Strategy<Value = Observation> {
    let any_check = || prop::sample::select(["a", "b", "c x/y", "d", "denied"].map(check).to_vec());
    let time = || (0.0..40.0).prop_map(secs);
    prop_oneof![
        prop::sample::select(vec![
            Observation::SessionStart,
            Observation::TurnStart,
            Observation::Looked
        ]),
        prop::collection::vec("[xé/.]{0,4}", 0..2).prop_map(Observation::Changed),
        prop::collection::vec(any_check(), 0..4).prop_map(Observation::Announced),
        any_check().prop_map(Observation::Called),
        (any_check(), any::<bool>(), time()).prop_map(|(check, ok, wall)| Observation::Ran {
            check,
            ok,
            wall: Some(wall)
        }),
        (any_check(), time()).prop_map(|(check, wall)| Observation::Dropped { check, wall }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_plan_keeps_to_its_slots_and_settles(observations in prop::collection::vec(observation(), 0..60), slots in 0..4usize) {
        let (mut desk, mut running) = (Desk::default(), Vec::new());
        let budget = Budget { slots, cores: 8 };
        for observation in observations {
            desk.tell(observation);
            let plan = desk.plan(budget, AgentLoad::Idle, &running);
            running.retain(|check| !plan.cancel.contains(check));
            running.extend(plan.start);
            prop_assert!(running.len() <= slots && !running.contains(&check("denied")));
            prop_assert_eq!(desk.plan(budget, AgentLoad::Idle, &running), Plan::default());
        }
    }
}

#[test]
fn a_chain_keeps_the_run_that_it_is_about_to_ask_for() {
    let mut desk = Desk::default();
    let chain = ["ruff", "mypy", "pytest"];
    chain.iter().for_each(|line| desk.ran(line, 2.0));
    desk.edit("a.py");
    desk.tell(Observation::Announced(chain.map(check).into()));
    assert_eq!(desk.starts(ONE_SLOT), ["mypy"]);
    assert_eq!(desk.plan(ONE_SLOT, AgentLoad::Heavy, &[check("pytest")]), Plan::default());
}

#[test]
fn a_check_starts_while_its_approval_waits_unless_it_is_a_rerun() {
    let mut desk = Desk::default();
    desk.ran("pytest", 2.0);
    for expected in [&[][..], &["pytest"]] {
        desk.tell(Observation::Announced(vec![check("pytest")]));
        assert_eq!(desk.starts(ONE_SLOT), [""; 0]);
        desk.tell(Observation::Delayed);
        assert_eq!(desk.starts(ONE_SLOT), expected);
        desk.edit("a.py");
    }
}

#[test]
fn a_run_with_no_lead_is_not_joined() {
    let mut desk = Desk::default();
    desk.ran("ctest", 0.5);
    let joins = |lead| desk.predictor.worth_joining(&check("ctest"), secs(lead));
    assert_eq!([0.03, 0.3].map(joins), [false, true]);
}

#[test]
fn a_new_session_gives_a_demoted_check_one_more_try() {
    let mut desk = Desk::default();
    desk.ran("pytest", 2.0);
    (0..3).for_each(|_| desk.ran_ahead("pytest", 1.0, Outcome::Tainted));
    let demoted = |desk: &Desk| desk.predictor.is_demoted(&check("pytest"));
    assert!(demoted(&desk));
    desk.tell(Observation::SessionStart);
    assert!(!demoted(&desk));
    desk.ran_ahead("pytest", 1.0, Outcome::Tainted);
    assert!(demoted(&desk));
}

#[test]
fn after_a_red_run_the_failed_test_runs_ahead_alone() {
    let mut desk = Desk::default();
    for name in ["test_add", "test_sub"] {
        desk.ended("pytest", false, Some(8.0));
        let output = format!("FAILED t/calc.py::{name} - assert");
        desk.tell(Observation::Failed(crate::FailedTest::find(&output).unwrap()));
        desk.edit("calc.py");
        let rerun = format!("pytest -x t/calc.py::{name}");
        assert_eq!(desk.starts(THREE_SLOTS).contains(&rerun), name == "test_sub");
        desk.ran(&rerun, 1.0);
        desk.edit("calc.py");
    }
}
