//! The flags that choose a sandbox.

use toolahead_model::{Isolation, ViewKind};
use toolahead_sandbox::{Limits, Sandbox, Unavailable};
use toolahead_store::{Project, SettingError};

#[derive(clap::Args)]
pub struct IsolationOptions {
    /// strict: every guarantee or a refusal; auto: the strongest that works here; off: nothing runs ahead
    #[arg(long, env = "TOOLAHEAD_ISOLATION", value_name = "LEVEL", default_value_t)]
    pub isolation: Isolation,
    /// Force a view: overlay, fuse, shadow or clone [default: the first that works]
    #[arg(long, env = "TOOLAHEAD_VIEW")]
    pub view: Option<ViewKind>,
}

impl IsolationOptions {
    /// `isolation` is the level after toolahead.toml has had its say.
    pub fn probe(
        &self,
        project: &Project,
        isolation: Isolation,
    ) -> Result<Result<Sandbox, Unavailable>, SettingError> {
        Ok(Sandbox::probe(project, isolation, self.view, Limits::from_env()?))
    }
}
