use std::time::{Duration, Instant};

use toolahead_model::reads::Response;
use toolahead_model::{Event, EventKind, ToolClass};

use super::turns::{Decision, Gate, Latency, Turns};

struct Clock {
    turns: Turns,
    zero: Instant,
    saved: f64,
}

impl Clock {
    fn new() -> Self {
        Self { turns: Turns::default(), zero: Instant::now(), saved: 0.0 }
    }

    /// `^` and `$` start and end a turn; `+a` and `-a` start and end a call of the tool `a`.
    fn hooks(&mut self, session: &str, events: &[(u64, &str)]) {
        for &(ms, event) in events {
            let (id, name, class) =
                (event[1..].to_owned(), event[1..].to_owned(), ToolClass::Other);
            let kind = match &event[..1] {
                "^" => EventKind::TurnStart,
                "$" => EventKind::TurnEnd,
                "+" => EventKind::ToolStart { id, name, class },
                _ => EventKind::ToolEnd { id, name, class, ok: None },
            };
            self.turns.observe(
                &Event { session: session.to_owned(), kind },
                self.at(ms),
                self.saved,
            );
        }
    }

    fn response(&mut self, conversation: &str, began: u64, ended: u64, tools: &[&str]) {
        let response = Response {
            session: "s".to_owned(),
            conversation: conversation.to_owned(),
            began: self.at(began),
            ended: self.at(ended),
            tools: tools.iter().map(|&tool| tool.to_owned()).collect(),
        };
        self.turns.responded(response, self.saved);
    }

    fn at(&self, ms: u64) -> Instant {
        self.zero + Duration::from_millis(ms)
    }
}

fn latency(turn_ms: f64, tool_ms: f64, tool_count: usize, names: &[&str]) -> Latency {
    let tool_names = names.iter().map(|&name| name.to_owned()).collect();
    Latency { turn_ms, model_ms: turn_ms - tool_ms, tool_ms, saved_ms: 0.0, tool_count, tool_names }
}

#[test]
fn overlapping_calls_count_once_and_a_refused_one_not_at_all() {
    let mut clock = Clock::new();
    clock.hooks(
        "s",
        &[(0, "^"), (50, "+refused"), (100, "+a"), (150, "+b"), (200, "-b"), (300, "-a")],
    );
    clock.hooks("mcp-1", &[(400, "^"), (500, "+a"), (600, "-a")]);
    clock.hooks("s", &[(1000, "$"), (2000, "$")]);
    assert_eq!(*clock.turns.recent(), [latency(1000.0, 300.0, 3, &["b", "a"])]);
}

#[test]
fn without_hooks_the_gaps_between_responses_are_the_tool_time() {
    let mut clock = Clock::new();
    clock.response("main", 0, 800, &["read", "read", "search"]);
    clock.response("title", 900, 1000, &[]);
    clock.response("main", 1270, 1870, &[]);
    assert_eq!(*clock.turns.recent(), [latency(1870.0, 470.0, 3, &["read", "search"])]);

    clock.hooks("s", &[(2000, "^")]);
    clock.response("main", 2000, 2100, &["read"]);
    clock.response("main", 2200, 2300, &[]);
    clock.hooks("s", &[(2300, "$")]);
    assert_eq!(clock.turns.recent().len(), 2, "a turn that both have seen counts once");
}

#[test]
fn the_gate_follows_the_median_turn_and_is_not_closed_by_its_own_gain() {
    let gate = Gate { enabled: true, ..Gate::default() };
    let mut clock = Clock::new();
    assert_eq!(Gate::default().decide(Some(0.9)), Decision::Off);
    assert_eq!(gate.decide(clock.turns.tool_share()), Decision::Unmeasured);
    for (tool_ms, decision) in
        [(290, Decision::Resting), (900, Decision::On), (0, Decision::Resting)]
    {
        clock.hooks("s", &[(0, "^"), (0, "+a"), (tool_ms, "-a"), (1000, "$")]);
        assert_eq!(gate.decide(clock.turns.tool_share()), decision);
    }
    assert_eq!(clock.turns.tool_share(), Some(0.29));

    for _ in 0..20 {
        clock.hooks("s", &[(0, "^")]);
        clock.saved += 0.5;
        clock.hooks("s", &[(500, "$")]);
    }
    assert_eq!(clock.turns.tool_share(), Some(0.5));
}
