//! The view for hosts that cannot trace a run: a clone at another path, inside a read fence.
//!
//! A run may use only what lies in the fence's roots, and all of that is validated at the claim. The
//! back end, Seatbelt or Landlock, reports each step outside. Such a run is never replayed: the
//! roots are widened, and it is made again.

mod back_end;
mod changes;
mod crossings;
mod group;
#[cfg(target_os = "linux")]
mod landlock;
mod layout;
mod mapping;
mod mirror;
mod plan;
mod roots;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
mod self_test;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use toolahead_fs::mentions;
use toolahead_model::{Input, Miss, Output, Taint};
use toolahead_profiles::{Classes, Places};
use toolahead_record::Changed;

use self::back_end::BackEnd;
use self::changes::Harvest;
use self::crossings::Crossings;
use self::layout::{Layout, Side, Top, bytes};
use self::mirror::{Copied, Mirror};
use self::plan::{Fence, Plan};
use self::roots::{Ground, Roots, is_own};
pub use self::self_test::TRIALS;
use super::interface::View;
use crate::job::{Failure, RunKind, Step};
use crate::stage::{Executed, Stage};

/// A claim may take a tenth of the run that it replaces, or this long, which starting it takes too.
const FREE_CLAIM: Duration = Duration::from_millis(30);

pub struct Cloned {
    back_end: Box<dyn BackEnd>,
    layout: Layout,
    classes: Classes,
    places: Places,
    roots: Roots,
    plan: Plan,
    /// From `/`, and temp.
    copied: (Copied, Option<Copied>),
    started: SystemTime,
}

impl Cloned {
    pub fn create(stage: &Stage) -> Result<Self, Failure> {
        static TESTED: AtomicBool = AtomicBool::new(false);
        #[cfg(target_os = "linux")]
        let back_end = landlock::Landlock;
        #[cfg(target_os = "macos")]
        let back_end = seatbelt::Seatbelt::system();
        if stage.job.kind == RunKind::Probe && !TESTED.swap(true, Ordering::Relaxed) {
            self_test::pass(stage, &back_end)?;
        }
        Self::with(stage, Box::new(back_end))
    }

    fn with(stage: &Stage, back_end: Box<dyn BackEnd>) -> Result<Self, Failure> {
        let mut layout = Layout::acquire(stage.job).step("find a free clone of the workspace")?;
        let (roots, mut record) = (Roots::load(stage.job), stage.findings.record());
        let (classes, places) = (Classes::new(&record.profile), record.profile.places.clone());
        if let Some(live) =
            layout.serve_npmrc(&stage.job.call, stage.secrets).step("copy .npmrc")?
        {
            let id = record.at(&live);
            record.read(id, toolahead_record::Read::Content);
        }
        let ground = Ground { layout: &layout, classes: &classes, places: &places };
        // Nothing shows whether the run goes there.
        record.asked.old_folder = stage.job.call.env.get("OLDPWD").cloned();
        let plan = Plan::new(stage, &ground, &roots, &mut record);
        let bring_into_step = || {
            let mut mirror = Mirror::new(stage, &layout, &classes, record.foreseen())?;
            let all = mirror.folder(Path::new("/"), &layout.prefix, &plan.wanted)?;
            let mut temp = None;
            for Top { side, live, .. } in &layout.tops {
                let copy = layout.seen(*side, live);
                if *side == Side::Temp {
                    temp = Some(mirror.folder(live, &copy, &plan.wanted_in_temp)?);
                } else if is_own(&classes, live) {
                    mirror.top_up(live, &copy)?;
                }
            }
            io::Result::Ok((all, temp))
        };
        let copied =
            bring_into_step().step(format_args!("clone {}", layout.workspace().display()))?;
        drop(record);
        // A write in the tick of the last copy would not show in its stamp.
        let started = SystemTime::now();
        if !toolahead_fs::wait_until_past(toolahead_fs::now())
            || toolahead_fs::is_racy(copied.0.stamp.ctime)
        {
            return Err("its file system keeps times too coarsely").step("use the clone");
        }
        Ok(Self { back_end, layout, classes, places, roots, plan, copied, started })
    }

    /// A run that is made again must not find the first one's test results.
    fn expire_results(&self) -> io::Result<()> {
        let now = format!("{}\n", toolahead_fs::now().0);
        for Top { side, live, cache } in &self.layout.tops {
            if let Some(name) = cache.and_then(|cache| cache.expiry.as_ref()) {
                let file = self.layout.seen(*side, live).join(name);
                layout::remove(&file).and_then(|()| fs::write(&file, &now))?;
            }
        }
        Ok(())
    }

    fn map_output(&self, stage: &Stage, output: &mut Output) -> io::Result<()> {
        let mut file = File::open(&output.file)?;
        let mut chunks = Vec::new();
        for (stream, length) in &output.chunks {
            let mut bytes = vec![0; *length as usize];
            file.read_exact(&mut bytes)?;
            chunks.push((*stream, bytes));
        }
        for (ours, theirs) in self.layout.replacements() {
            chunks = mapping::replace(&chunks, &ours, &theirs);
        }
        output.chunks =
            chunks.iter().map(|(stream, bytes)| (*stream, bytes.len() as u64)).collect();
        fs::write(
            &output.file,
            chunks.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(),
        )?;

        let differs = |what: String| stage.findings.taint(Taint::Differs(what));
        // Tools cut long paths short in the middle, so each end of ours is looked for by itself.
        let names: Vec<_> = self.layout.slot.iter().collect();
        let (start, end) = names.split_at(names.len().saturating_sub(2));
        for piece in [start.last().map(Path::new).map(Path::to_owned), Some(end.iter().collect())] {
            if mentions(&output.file, bytes(&piece.unwrap_or_default()))? {
                differs("its output names the path of its clone".to_owned());
            }
        }
        let call = &stage.job.call;
        for name in
            self.layout.call_inwards(call).env.keys().filter(|it| !call.env.contains_key(*it))
        {
            if mentions(&output.file, name.as_bytes())? {
                differs(format!("its output names {name}, which is set only in its clone"));
            }
        }
        Ok(())
    }
}

impl View for Cloned {
    fn execute(&mut self, stage: &Stage) -> Result<Option<Executed>, Failure> {
        let Stage { job, findings, .. } = *stage;
        let ground = Ground { layout: &self.layout, classes: &self.classes, places: &self.places };
        let crossings = Crossings::new(findings, &ground, &self.plan);
        let (call, began) = (self.layout.call_inwards(&job.call), Instant::now());
        let executed = self.back_end.run(stage, &call, &self.plan.rules, &crossings);
        let (took, heard) = (began.elapsed(), crossings.finish());
        let has_crossed = !heard.crossings.is_empty();
        if has_crossed || self.plan.fence == Fence::Survey {
            self.roots.widen(&heard.crossings, &ground);
            self.roots.is_settled = matches!(executed, Ok(Some(_))) && !heard.is_astray;
            self.roots.save(job).step("keep the fence")?;
        }
        if has_crossed {
            self.expire_results().step("expire the caches' test results")?;
            if matches!(findings.verdicts().taints.first(), Some(Taint::Fence(_))) {
                return Ok(None);
            }
        }
        moved_folder(stage).into_iter().for_each(|why| findings.void(why));
        let cost = claim_cost(stage);
        if job.kind == RunKind::Ahead && cost > FREE_CLAIM.max(took / 10) {
            // The check may have come to read less since its fence was learned.
            Roots::default().save(job).step("keep the fence")?;
            findings.taint(Taint::Costly(cost.as_millis() as u64));
        }
        executed
    }

    fn changes(&mut self, stage: &Stage, output: &mut Output) -> io::Result<Vec<Changed>> {
        self.map_output(stage, output)?;
        let mut harvest = Harvest {
            ground: &Ground { layout: &self.layout, classes: &self.classes, places: &self.places },
            rules: &self.plan.rules,
            record: &mut stage.findings.record(),
            is_warm_up: stage.job.kind == RunKind::WarmUp,
            folder: stage.folder,
            output: &output.file,
            started: self.started,
            origins: Default::default(),
            changes: Vec::new(),
        };
        let copied = |top: &Top| match top.side {
            Side::Temp => self.copied.1.as_ref(),
            _ => (top.live.iter().skip(1))
                .try_fold(&self.copied.0, |it, name| it.entries.get(name)?.as_ref()),
        };
        for top in &self.layout.tops {
            harvest.note_origins(&top.live, copied(top).ok_or(io::ErrorKind::NotFound)?);
        }
        for top in &self.layout.tops {
            harvest.compare(&top.live, &self.layout.seen(top.side, &top.live), copied(top))?;
        }
        Ok(harvest.changes)
    }
}

/// One that was away for a part of the run has its old stamp again, but for a ctime that no change of
/// its entries explains.
fn moved_folder(stage: &Stage) -> Option<Miss> {
    let was_moved = |input: &Input| {
        let then = input.seen.stamp().filter(|it| it.is_folder())?;
        let now = toolahead_fs::stamp(&input.path).ok()??;
        let why = || format!("{} changed during the run", input.path.display());
        (now.ctime != then.ctime && now.ctime != now.mtime).then(|| Miss::InputChanged(why()))
    };
    stage.findings.record().inputs().iter().find_map(was_moved)
}

/// Reckoned from the quickest of a few looks at one path, so that load does not count.
fn claim_cost(stage: &Stage) -> Duration {
    /// A claim also loads, compares and hashes each input, and not every path is in the caches.
    const LOOKS_PER_INPUT: u32 = 2;
    let look = |_| {
        let started = Instant::now();
        let _ = toolahead_fs::open_to_read(&stage.job.workspace).and_then(toolahead_fs::stamp_of);
        started.elapsed()
    };
    let paths = stage.findings.record().count() as u32;
    (0..16).map(look).min().unwrap_or_default() * LOOKS_PER_INPUT * paths
}

#[cfg(test)]
mod clone_tests;
