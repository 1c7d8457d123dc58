//! What a call returns: text for the model, and `_meta.toolahead` for programs.

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, MetaObject};
use serde_json::{Map, Value, json};

/// An answer, or the message of an error.
pub type Outcome = Result<Answer, String>;

pub struct Answer {
    pub text: String,
    pub exit_code: i32,
    pub delivery: Delivery,
}

pub enum Delivery {
    /// The work was done when it was asked for.
    Direct(Duration),
    /// The work had been done, or started, ahead.
    Ahead { waited: Duration, native: Duration },
    /// A command that toolahead.toml declares, run once these services were ready.
    Declared { took: Duration, services: Vec<String> },
}

impl Answer {
    pub fn done(text: String, delivery: Delivery) -> Self {
        Self { text, exit_code: 0, delivery }
    }

    fn meta(&self) -> Value {
        let mut meta = match &self.delivery {
            Delivery::Direct(took) => json!({"cache": "miss", "direct_execution_s": seconds(took)}),
            Delivery::Ahead { waited, native } => json!({
                "cache": "hit",
                "direct_execution_s": 0.0,
                "saved_s": seconds(&native.saturating_sub(*waited)),
                "waited_s": seconds(waited),
                "native_s": seconds(native),
            }),
            Delivery::Declared { took, services } => json!({
                "cache": "miss",
                "direct_execution_s": seconds(took),
                "external": true,
                "services": services,
            }),
        };
        meta["exit_code"] = self.exit_code.into();
        meta
    }
}

pub fn into_result(outcome: Outcome) -> CallToolResult {
    let (meta, mut result) = match outcome {
        Ok(done) => (done.meta(), CallToolResult::success(vec![ContentBlock::text(done.text)])),
        Err(why) => {
            (json!({"cache": "error"}), CallToolResult::error(vec![ContentBlock::text(why)]))
        }
    };
    result.meta = Some(MetaObject(Map::from_iter([("toolahead".to_owned(), meta)])));
    result
}

fn seconds(time: &Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}
