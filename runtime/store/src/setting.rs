//! Numbers that the user sets in the environment.

use std::time::Duration;

use thiserror::Error;
use toolahead_model::printable;

/// More than any setting needs, and little enough to add and scale without overflow.
const LARGEST: f64 = 1e9;

#[derive(Debug, Error)]
#[error("{name} is \"{value}\"; set it to a number from 0 to {LARGEST}, or unset it")]
pub struct SettingError {
    name: &'static str,
    value: String,
}

/// The variable's value, or `None` if it is unset or empty.
pub fn number_setting(name: &'static str) -> Result<Option<f64>, SettingError> {
    let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
    match value.parse::<f64>() {
        _ if value.is_empty() => Ok(None),
        Ok(number) if (0.0..=LARGEST).contains(&number) => Ok(Some(number)),
        _ => Err(SettingError { name, value: printable(&value) }),
    }
}

/// A time, given as a number of `unit`s.
pub fn time_setting(name: &'static str, unit: Duration) -> Result<Option<Duration>, SettingError> {
    Ok(number_setting(name)?.map(|number| unit.mul_f64(number)))
}
