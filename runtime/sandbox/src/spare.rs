//! What the view of a spare rests on, so that it is used only if a new one would be the same.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use toolahead_model::{Foreseen, Input};
use toolahead_profiles::Profile;
use toolahead_snapshot::{changed_input, observe};

use crate::job::{Failure, Job, Step};
use crate::places::profile_of;
use crate::secrets::Secrets;
use crate::surroundings::foreseen;

/// What a view is made from.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    pub profile: Profile,
    pub secrets: Secrets,
    pub foreseen: Vec<Foreseen>,
}

impl Blueprint {
    pub fn of(job: &Job) -> Self {
        let mut profile = profile_of(job);
        Self { secrets: Secrets::find(&mut profile), profile, foreseen: foreseen(job) }
    }
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Footing {
    blueprint: Blueprint,
    /// The paths that setting up looks at. The view goes on showing them as they were then, and a
    /// secret that is replaced loses its mask.
    paths: Vec<Input>,
    /// A view keeps the mounts that it was made with, and keeps their disks busy.
    pub mounts: File,
}

impl Footing {
    /// Call it before the view is planned.
    pub fn take(job: &Job, blueprint: &Blueprint) -> Result<Self, Failure> {
        let mounts = File::open("/proc/self/mountinfo").step("watch the mounts")?;
        let (profile, secrets) = (&blueprint.profile, blueprint.secrets.unreadable());
        let roots = profile.writable_bases().chain(profile.helper_bases());
        let ends = (roots.chain(secrets.iter().map(AsRef::as_ref)))
            .chain(blueprint.foreseen.iter().filter_map(|it| it.path.parent()))
            .chain(profile.places.homes.iter().chain([&job.call.cwd]).map(AsRef::as_ref));
        let mut paths: BTreeSet<&Path> = ends.flat_map(Path::ancestors).collect();
        paths.retain(|path| path.parent().is_none_or(Path::exists));
        let input = |path: &Path| Ok(Input { seen: observe(path)?, path: path.to_owned() });
        let paths = paths.into_iter().map(input).collect::<std::io::Result<_>>();
        let paths = paths.step("look at the view's folders")?;
        Ok(Self { blueprint: blueprint.clone(), paths, mounts })
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn holds(&self, job: &Job) -> bool {
        changed_input(&self.paths, &[]).is_none() && Blueprint::of(job) == self.blueprint
    }
}
