//! The daemon's settings from the environment.

use std::time::Duration;

use toolahead_predict::{Budget, Settings};
use toolahead_store::{SettingError, number_setting, time_setting};

use super::verifying;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Changes this close together count as one.
    pub debounce: Duration,
    pub result_ttl: Duration,
    pub idle_exit: Duration,
    pub max_watches: usize,
    pub max_prepared: usize,
    pub budget: Budget,
    /// The CPUs that the daemon may use.
    pub cores: usize,
    /// Whether guesses are cancelled when they slow other work.
    pub gives_way: bool,
    pub verify: bool,
    /// Whether a check's first results from a clone are verified.
    pub verifies_first: bool,
    pub prediction: Settings,
}

impl Tuning {
    pub fn from_env() -> Result<Self, SettingError> {
        let count = |name| Ok(number_setting(name)?.map(|number| number as usize));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let budget = Budget::for_host(cores, Some(toolahead_sandbox::process::physical_memory()));
        let mut prediction = Settings::default();
        if let Some(least) = time_setting("PREFETCH_MIN_COMMAND_MS", MILLISECOND)? {
            prediction.min_command = least;
        }
        if let Some(least) = number_setting("PREFETCH_BASH_CONF")? {
            prediction.min_chance = least as f32;
        }
        Ok(Self {
            debounce: time_setting("PREFETCH_MUTATION_DEBOUNCE_MS", MILLISECOND)?
                .unwrap_or(50 * MILLISECOND),
            result_ttl: time_setting("TOOLAHEAD_RESULT_TTL", SECOND)?.unwrap_or(300 * SECOND),
            idle_exit: time_setting("TOOLAHEAD_IDLE_EXIT", SECOND)?.unwrap_or(1800 * SECOND),
            max_watches: count("TOOLAHEAD_MAX_WATCHES")?.unwrap_or(4096),
            max_prepared: count("PREFETCH_CACHE_LIMIT")?.unwrap_or(16).max(1),
            budget: count("PREFETCH_MAX_EXPENSIVE")?
                .map_or(budget, |slots| budget.with_slots(slots)),
            cores,
            gives_way: number_setting("TOOLAHEAD_GIVE_WAY")? != Some(0.0),
            verify: std::env::var(verifying::VARIABLE).is_ok_and(|value| verifying::is_on(&value)),
            verifies_first: number_setting("TOOLAHEAD_VERIFY_FIRST")? != Some(0.0),
            prediction,
        })
    }
}
