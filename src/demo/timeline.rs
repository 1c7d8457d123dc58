//! Measured stretches of time, drawn to one scale.

use std::time::Duration;

/// The columns of the longest timeline.
const WIDTH: f64 = 48.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Think,
    Edit,
    Test,
}

#[derive(Default)]
pub struct Timeline(Vec<(Activity, Duration)>);

impl Timeline {
    pub fn add(&mut self, activity: Activity, time: Duration) {
        self.0.push((activity, time));
    }

    fn seconds(&self, counted: impl Fn(Activity) -> bool) -> f64 {
        let stretches = self.0.iter().filter(|(activity, _)| counted(*activity));
        stretches.map(|(_, time)| time.as_secs_f64()).sum()
    }

    /// A stretch shorter than a column still gets one, so that every call can be seen.
    fn bar(&self, columns_per_second: f64) -> String {
        let stretch = |(activity, time): &(Activity, Duration)| {
            let columns = (time.as_secs_f64() * columns_per_second).round() as usize;
            match activity {
                Activity::Think => "·".repeat(columns),
                Activity::Edit => "e".repeat(columns.max(1)),
                Activity::Test if columns == 0 => "▏".to_owned(),
                Activity::Test => "█".repeat(columns),
            }
        };
        self.0.iter().map(stretch).collect()
    }
}

pub fn draw(timelines: &[(&str, &Timeline)]) -> String {
    let longest = timelines.iter().map(|(_, line)| line.seconds(|_| true)).fold(0.0, f64::max);
    let bars: Vec<String> = timelines.iter().map(|(_, line)| line.bar(WIDTH / longest)).collect();
    let width = bars.iter().map(|bar| bar.chars().count()).max().unwrap_or(0);
    let mut text = format!("{:width$}{:>15}{:>9}\n", "", "total", "waiting");
    for ((name, line), bar) in timelines.iter().zip(bars) {
        let (total, waiting) = (line.seconds(|_| true), line.seconds(|it| it != Activity::Think));
        text += &format!("{name:<8}{bar:width$}{total:>5.1} s{waiting:>7.1} s\n");
    }
    text + "        · thinking   e edit   █ waiting for the tests\n"
}
