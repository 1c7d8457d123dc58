//! What reads ahead add to the daemon's metrics, kept until the daemon collects it. A read's thread
//! thus never needs the daemon's lock.

use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use super::lock;
use crate::metrics::{Hit, Metrics, Tool, Waste};

/// The daemon collects at each event, so only a client that sends none can reach this.
const BACKLOG: usize = 4096;

pub(super) enum Figure {
    Scheduled(Tool),
    Ended { tool: Tool, wall: Duration },
    Wasted { tool: Tool, waste: Waste, wall: Duration, cpu: Duration },
    Hit(Hit),
}

#[derive(Default)]
pub(super) struct Figures(Mutex<Vec<Figure>>);

impl Figures {
    pub fn add(&self, figure: Figure) {
        let mut figures = lock(&self.0);
        if figures.len() < BACKLOG {
            figures.push(figure);
        }
    }

    pub fn move_to(&self, metrics: &mut Metrics, now: Duration) {
        for figure in mem::take(&mut *lock(&self.0)) {
            match figure {
                Figure::Scheduled(tool) => metrics.scheduled(tool),
                Figure::Ended { tool, wall } => metrics.ended(tool, wall),
                Figure::Wasted { tool, waste, wall, cpu } => metrics.wasted(tool, waste, wall, cpu),
                Figure::Hit(hit) => metrics.hit(now, hit),
            }
        }
    }
}
