//! A daemon's figures as text. Sections that the daemon did not send are left out.

use serde::Deserialize;
use serde_json::Value;
use toolahead_model::printable;
use toolahead_policy::mask;
use toolahead_store::{Sums, Totals};

use super::totals::{checks, trend};
use super::{row, span};

const TIMELINE_ROWS: usize = 8;
const MISS_REASONS: usize = 4;
const BAR_WIDTH: f64 = 12.0;
const LONGEST_LABEL: usize = 60;

const TIMINGS: [(&str, &str); 5] = [
    ("Agent wait", "agent_wait_ms"),
    ("Prefetch lead", "prefetch_lead_ms"),
    ("Replay wait", "replay_wait_ms"),
    ("Tool wait removed", "measured_tool_saved_ms"),
    ("End to end", "turn_wall_ms"),
];

pub fn render(figures: &Value) -> String {
    let totals = Totals::deserialize(&figures["totals"]).ok();
    let sums = totals.as_ref().map(|totals| totals.all);
    let mut sections =
        vec![headline(sums.or(Sums::deserialize(&figures["stats"]).ok()).unwrap_or_default())];
    sections.push(warm_ups(&figures["warm"]));
    sections.extend(totals.iter().flat_map(|totals| [trend(totals), checks(totals)]));
    if figures["latency"].is_object() {
        sections.push(timings(&figures["latency"]["distributions"]));
        sections.extend([rates(&figures["stats"]), timeline(&figures["latency"]["recent_tools"])]);
    }
    sections.push(setup(figures));
    let shown = sections.iter().filter(|lines| !lines.is_empty());
    // Commands, paths and reasons are other people's text, so every line is escaped.
    let block =
        |lines: &Vec<String>| lines.iter().map(|line| printable(line.trim_end()) + "\n").collect();
    shown.map(block).collect::<Vec<String>>().join("\n")
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn milliseconds(value: &Value) -> String {
    value.as_f64().map_or_else(|| "-".to_owned(), |ms| span(ms / 1e3))
}

fn headline(sums: Sums) -> Vec<String> {
    let Sums { hits, net_saved_s, wasted_cpu_s, verified, verify_differences, .. } = sums;
    // Adding zero drops the sign of a loss that rounds to nothing.
    let net_saved_s = (net_saved_s * 10.0).round() / 10.0 + 0.0;
    let mut lines = vec![
        row("Saved", format!("{net_saved_s:.1} s, net; {hits} of {} calls replayed", sums.calls())),
        row("Wasted", format!("{wasted_cpu_s:.1} CPU s in runs that were never used")),
    ];
    if verified > 0 {
        let saving = span(sums.would_save_s);
        let text = format!(
            "{verified} calls, of which {verify_differences} differed; as hits they would have saved {saving}"
        );
        lines.push(row("Verified", text));
    }
    lines
}

fn warm_ups(warm: &Value) -> Vec<String> {
    let commands = items(&warm["commands"]).iter().map(|it| {
        let state = match (it["refusal"].as_str(), it["last"].as_str()) {
            (Some(why), _) => format!("does not run: {why}"),
            _ if it["running"] == true => "running".to_owned(),
            (None, Some(last)) => format!("last run {last}"),
            (None, None) => "has not run yet".to_owned(),
        };
        let (command, saved) = (it["command"].as_str().unwrap_or_default(), number(&it["saved_s"]));
        row("Warm-up", format!("{command}: saved about {saved:.1} s; {state}"))
    });
    let suggestion = warm["suggestion"]["command"].as_str().map(|command| {
        let (gain, command) = (number(&warm["suggestion"]["would_save_s"]), mask::quote(command));
        row("Cold build", format!("`toolahead warm {command}` would have saved {}", span(gain)))
    });
    commands.chain(suggestion).chain(warm["error"].as_str().map(|it| row("Warning", it))).collect()
}

fn timings(distributions: &Value) -> Vec<String> {
    let columns = |cells: [String; 4]| cells.map(|cell| format!("{cell:>9}")).concat();
    let header =
        row("This daemon", columns(["median", "p95", "total", "count"].map(str::to_owned)));
    let rows = TIMINGS.iter().map(|(name, key)| {
        let timing = &distributions[key];
        let [median, p95, total] =
            ["p50_ms", "p95_ms", "total_ms"].map(|key| milliseconds(&timing[key]));
        row(name, columns([median, p95, total, number(&timing["count"]).to_string()]))
    });
    std::iter::once(header).chain(rows).collect()
}

fn rates(stats: &Value) -> Vec<String> {
    let rate = |key: &str, part: &str, whole: &str, of: &str| match stats[key].as_f64() {
        Some(rate) => {
            format!(
                "{:.0}%: {} of {} {of}",
                rate * 100.0,
                number(&stats[part]),
                number(&stats[whole])
            )
        }
        None => "-".to_owned(),
    };
    let mut reasons: Vec<_> = fields(&stats["miss_reasons"]).collect();
    reasons.sort_by(|a, b| number(b.1).total_cmp(&number(a.1)));
    let reasons: Vec<_> = (reasons.iter().take(MISS_REASONS))
        .map(|(kind, count)| format!("{count} {}", kind.replace('_', " ")))
        .collect();
    let misses = match reasons.is_empty() {
        true => "-".to_owned(),
        false => format!("{} (`toolahead why` has each)", reasons.join(", ")),
    };
    vec![
        row("Acceptance", rate("acceptance_rate", "hits", "scheduled", "runs ahead were used")),
        row("Delivery", rate("delivery_rate", "replays", "reservations", "offered results held")),
        row("Misses", misses),
    ]
}

fn timeline(recent: &Value) -> Vec<String> {
    let calls = items(recent);
    let calls = &calls[calls.len().saturating_sub(TIMELINE_ROWS)..];
    let waited = |call: &Value| number(&call["tool_phase_ms"]);
    let saved = |call: &Value| number(&call["measured_tool_saved_ms"]).max(0.0);
    let longest = calls.iter().map(|call| waited(call) + saved(call)).fold(1.0, f64::max);
    let bar = |mark: &str, ms: f64| mark.repeat((ms / longest * BAR_WIDTH).round() as usize);
    let rows = calls.iter().map(|call| {
        let fate = match (call["hit"] == true, call["miss"].as_str()) {
            (true, _) => format!("hit, saved {}", milliseconds(&call["measured_tool_saved_ms"])),
            (false, Some(kind)) => format!("miss, {}", kind.replace('_', " ")),
            (false, None) => milliseconds(&call["tool_phase_ms"]),
        };
        let label = call["label"].as_str().unwrap_or_default();
        let shown: String = label.chars().take(LONGEST_LABEL).collect();
        let cut = if shown.len() < label.len() { "…" } else { "" };
        let (age, bars) =
            (span(number(&call["age_s"])), bar("█", saved(call)) + &bar("░", waited(call)));
        format!("{age:>9} ago  {bars:<13} {fate:<24} {shown}{cut}")
    });
    let header = (!calls.is_empty()).then(|| row("Recent calls", "█ saved  ░ waited"));
    header.into_iter().chain(rows).collect()
}

fn setup(figures: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(figures["config"]["workspace"].as_str().map(|path| row("Workspace", path)));
    if figures.get("pid") == Some(&Value::Null) {
        lines.push(row("Daemon", "none answers; one starts with the agent's next call"));
    }
    if figures["config"]["verify"] == true {
        lines.push(row("Verify mode", "on: a call that would hit runs for real, and is compared"));
    }
    lines.extend(
        items(&figures["warnings"]).iter().filter_map(Value::as_str).map(|it| row("Warning", it)),
    );
    if figures["cache"].is_array() {
        let (running, ready) = (items(&figures["inflight"]).len(), items(&figures["cache"]).len());
        let slots = number(&figures["config"]["max_expensive"]);
        lines.push(row(
            "Runs ahead",
            format!("{running} in progress (at most {slots}), {ready} prepared"),
        ));
    }
    lines.extend(isolation(&figures["isolation"]));
    for (name, service) in fields(&figures["services"]) {
        lines.push(row("Service", format!("{name}: {}", service["state"].as_str().unwrap_or("-"))));
    }
    lines.extend(stream_prefetch(&figures["reads"]["gate"]));
    lines
}

fn isolation(isolation: &Value) -> Vec<String> {
    let Some(level) = isolation["level"].as_str() else { return Vec::new() };
    let summary = match (isolation["view"].as_str(), isolation["reason"].as_str()) {
        (Some(view), _) => format!("{level}, in the {view} view"),
        (None, Some(reason)) => format!("{level}; no command runs ahead: {reason}"),
        (None, None) => format!("{level}; no command runs ahead"),
    };
    let guarantees = items(&isolation["guarantees"]).iter().map(|guarantee| {
        let mark = if guarantee["enforced"] == true { '✓' } else { '✗' };
        let note = guarantee["note"].as_str().map(|note| format!(" ({note})")).unwrap_or_default();
        row("", format!("{mark} {}{note}", guarantee["name"].as_str().unwrap_or_default()))
    });
    std::iter::once(row("Isolation", summary)).chain(guarantees).collect()
}

fn stream_prefetch(gate: &Value) -> Option<String> {
    // Over HTTP the daemon sends no text, so the decision may be a flag alone.
    let flag = if gate["open"].as_bool()? { "on" } else { "off" };
    let decision = gate["decision"].as_str().unwrap_or(flag);
    let measured = gate["ratio"].as_f64().map_or_else(
        || "no turn measured yet".to_owned(),
        |ratio| format!("tools take {ratio:.2} of the median turn over {}", number(&gate["turns"])),
    );
    let threshold = number(&gate["threshold"]);
    Some(row("Stream prefetch", format!("{decision} ({measured}; threshold {threshold:.2})")))
}

#[cfg(test)]
#[path = "dashboard_tests.rs"]
mod tests;
