//! Fits the predictor's weights to recorded sessions, one folder of traces for each project:
//!
//!     cargo run --release -p toolahead-predict --example fit -- TRACES/*/*/ > weights.new
//!
//! The output replaces `src/weights.rs`. First it reports, on stderr, what the projects save when
//! each is played with weights that were fitted to the others alone.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use toolahead_predict::simulate::{
    Clock, Lesson, Lessons, Model, Options, Reader, Step, Totals, lessons, play,
};

const NEWTON_STEPS: usize = 8;
/// Draws every weight but the bias towards zero.
const RIDGE: f64 = 5.0;
/// A longer silence counts as no more than this many seconds.
const LONGEST_LESSON: f64 = 8.0;

struct Project {
    name: String,
    sessions: Vec<Vec<Step>>,
    lessons: Lessons,
}

fn load(folder: &Path) -> io::Result<Project> {
    let mut files =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let mut sessions = Vec::new();
    for file in files {
        let mut reader = Reader::default();
        fs::read(file)?.split(|byte| *byte == b'\n').for_each(|line| reader.line(line));
        sessions.push(reader.finish().steps);
    }
    Ok(Project { name: folder.display().to_string(), lessons: lessons(&sessions), sessions })
}

/// Logistic regression by Newton's method. A project counts by the square root of its size, so
/// that the largest does not decide alone.
fn regress(projects: &[&[Lesson]]) -> Vec<f32> {
    let size = projects.iter().find_map(|set| set.first()).map_or(0, |first| first.features.len());
    let largest = projects.iter().map(|set| set.len()).max().unwrap_or(0) as f64;
    let mut weights = vec![0.0; size];
    for _ in 0..NEWTON_STEPS {
        // Each row is a row of the Hessian, then an element of the gradient.
        let mut system = vec![vec![0.0; size + 1]; size];
        for set in projects {
            let balance = (largest / set.len() as f64).sqrt();
            set.iter().for_each(|lesson| add(&mut system, &weights, lesson, balance));
        }
        for (place, row) in system.iter_mut().enumerate().skip(1) {
            row[place] += RIDGE;
            row[size] -= RIDGE * weights[place];
        }
        weights.iter_mut().zip(solve(system)).for_each(|(weight, step)| *weight += step);
    }
    weights.into_iter().map(|weight| weight as f32).collect()
}

fn add(system: &mut [Vec<f64>], weights: &[f64], lesson: &Lesson, balance: f64) {
    let values: Vec<f64> = lesson.features.iter().map(|(_, value)| f64::from(*value)).collect();
    let sum: f64 = values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
    let chance = 1.0 / (1.0 + (-sum).exp());
    let share = balance * lesson.seconds.min(LONGEST_LESSON) / 5.0;
    for (row, value) in system.iter_mut().zip(&values).filter(|(_, value)| **value != 0.0) {
        let curve = share * chance * (1.0 - chance) * value;
        row.iter_mut().zip(&values).for_each(|(cell, other)| *cell += curve * other);
        row[values.len()] += share * (f64::from(u8::from(lesson.came)) - chance) * value;
    }
}

/// Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solve(mut system: Vec<Vec<f64>>) -> Vec<f64> {
    for place in 0..system.len() {
        let pivot = system[place].clone();
        for (_, row) in system.iter_mut().enumerate().filter(|(other, _)| *other != place) {
            let factor = row[place] / pivot[place];
            row.iter_mut().zip(&pivot).for_each(|(cell, above)| *cell -= factor * above);
        }
    }
    system.iter().enumerate().map(|(place, row)| row[row.len() - 1] / row[place]).collect()
}

fn fit<'a>(projects: impl Iterator<Item = &'a Project>) -> Model {
    let (moments, checks): (Vec<_>, Vec<_>) = projects
        .filter(|project| !project.lessons.check.is_empty())
        .map(|project| (&project.lessons.moment[..], &project.lessons.check[..]))
        .unzip();
    Model { moment: regress(&moments), check: regress(&checks) }
}

fn report(name: &str, totals: Totals) {
    let (saved, wasted) = (100.0 * totals.saved / totals.wall, totals.wasted / totals.check_time);
    eprintln!("  {saved:.2}% of wall saved, {wasted:.2}x of check time wasted: {name}");
}

fn leave_one_out(projects: &[Project]) {
    let others = |out: &Project| fit(projects.iter().filter(|project| project.name != out.name));
    let models: Vec<Model> = projects.iter().map(others).collect();
    for (slots, clock) in
        [Clock::Recorded, Clock::Compressed].into_iter().flat_map(|clock| [(1, clock), (3, clock)])
    {
        eprintln!("{slots} slot(s), {clock:?} clock");
        let mut all = Totals::default();
        for (project, model) in projects.iter().zip(models.clone()) {
            let totals =
                play(&project.sessions, &Options { model, clock, ..Options::with_slots(slots) });
            if totals.checks > 0 {
                report(&project.name, totals);
            }
            all += totals;
        }
        report("all", all);
    }
}

fn print_weights(name: &str, named_by: &Lesson, weights: &[f32]) {
    println!("\npub const {name}: &[(&str, f32)] = &[");
    for ((feature, _), weight) in named_by.features.iter().zip(weights) {
        println!("    ({feature:?}, {weight:.2}),");
    }
    println!("];");
}

fn main() -> io::Result<()> {
    let folders = env::args_os().skip(1).map(PathBuf::from);
    let projects = folders.map(|folder| load(&folder)).collect::<io::Result<Vec<_>>>()?;
    let mut taught =
        projects.iter().map(|project| &project.lessons).filter(|set| !set.check.is_empty());
    let (Some(first), Some(_)) = (taught.next(), taught.next()) else {
        return Err(io::Error::other("name at least two folders of timed traces with checks"));
    };
    leave_one_out(&projects);
    let model = fit(projects.iter());
    println!("//! The weight of each feature, in log odds. Written by `examples/fit.rs`.");
    print_weights("MOMENT", &first.moment[0], &model.moment);
    print_weights("CHECK", &first.check[0], &model.check);
    Ok(())
}
