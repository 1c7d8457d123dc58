//! From a tool's name and JSON arguments to a call with its defaults filled in.

use serde_json::{Map, Value};
use toolahead_model::reads::{ListFiles, ReadCall, ReadFile, Search, SearchOutput};

use crate::ToolError;

/// The default `limit` of `read_file`.
pub const USUAL_LINES: u32 = 2000;
/// The largest `limit` of `read_file`.
pub const MAX_LINES: u32 = 10_000;
/// The default limit of `search` and `list_files`.
pub const USUAL_ROWS: u32 = 200;
/// The largest limit of `search` and `list_files`.
pub const MAX_ROWS: u32 = 2000;
/// The largest `offset`.
pub const MAX_OFFSET: u32 = i32::MAX as u32;

/// A call of one of the six tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolCall {
    Read(ReadCall),
    Edit(EditFile),
    Write(WriteFile),
    /// A trimmed command.
    Run(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditFile {
    pub path: String,
    pub old: String,
    pub new: String,
    pub replace_all: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteFile {
    pub path: String,
    pub content: String,
}

impl ToolCall {
    /// Parses the arguments of `tool`. Unknown arguments are ignored, and null counts as absent.
    pub fn parse(tool: &str, arguments: &Map<String, Value>) -> Result<Self, ToolError> {
        const FILE: Names = &["file_path", "path"];
        let given = Arguments(arguments);
        Ok(match tool {
            "read_file" => Self::Read(ReadCall::File(ReadFile {
                path: given.required(FILE)?,
                offset: given.count(&["offset"], 1, MAX_OFFSET)?,
                limit: given.count(&["limit"], USUAL_LINES, MAX_LINES)?,
            })),
            "search" => Self::Read(ReadCall::Search(Search {
                pattern: given.required(&["pattern", "query"])?,
                path: given.folder()?,
                globs: given.globs()?,
                output: given.output_mode()?,
                case_insensitive: given.flag(&["case_insensitive", "-i"])?,
                multiline: given.flag(&["multiline"])?,
                offset: given.count(&["offset"], 1, MAX_OFFSET)?,
                limit: given.count(&["head_limit", "limit"], USUAL_ROWS, MAX_ROWS)?,
            })),
            "list_files" => Self::Read(ReadCall::List(ListFiles {
                pattern: given.required(&["pattern"])?,
                path: given.folder()?,
                limit: given.count(&["limit"], USUAL_ROWS, MAX_ROWS)?,
            })),
            "edit_file" => Self::Edit(EditFile {
                path: given.required(FILE)?,
                old: given
                    .required(&["old_string", "old"])
                    .map_err(|_| ToolError::MustBe("old_string", "a non-empty string"))?,
                new: given.text(&["new_string", "new"])?,
                replace_all: given.flag(&["replace_all"])?,
            }),
            "write_file" => Self::Write(WriteFile {
                path: given.required(FILE)?,
                content: given.text(&["content"])?,
            }),
            "run" => match given.required(&["command"])?.trim() {
                "" => return Err(ToolError::Required("command")),
                command => Self::Run(command.to_owned()),
            },
            _ => return Err(ToolError::UnknownTool(tool.to_owned())),
        })
    }
}

/// An argument's name, then its aliases.
type Names = &'static [&'static str];

struct Arguments<'a>(&'a Map<String, Value>);

impl Arguments<'_> {
    fn get(&self, names: Names) -> Option<&Value> {
        names.iter().filter_map(|name| self.0.get(*name)).find(|value| !value.is_null())
    }

    fn text(&self, names: Names) -> Result<String, ToolError> {
        let text = self.get(names).and_then(Value::as_str);
        text.map(str::to_owned).ok_or(ToolError::MustBe(names[0], "a string"))
    }

    fn required(&self, names: Names) -> Result<String, ToolError> {
        self.text(names).ok().filter(|text| !text.is_empty()).ok_or(ToolError::Required(names[0]))
    }

    fn folder(&self) -> Result<String, ToolError> {
        match self.get(&["path"]) {
            None => Ok(".".to_owned()),
            Some(Value::String(path)) if !path.is_empty() => Ok(path.clone()),
            Some(_) => Err(ToolError::MustBe("path", "a non-empty string")),
        }
    }

    fn count(&self, names: Names, default: u32, max: u32) -> Result<u32, ToolError> {
        let number = match self.get(names) {
            None => return Ok(default),
            Some(Value::Number(number)) => number.as_f64().filter(|n| n.fract() == 0.0),
            Some(Value::String(text)) => text.trim().parse::<i128>().ok().map(|n| n as f64),
            Some(_) => None,
        };
        match number {
            None => Err(ToolError::MustBe(names[0], "an integer")),
            Some(number) if (1.0..=f64::from(max)).contains(&number) => Ok(number as u32),
            Some(_) => Err(ToolError::OutOfRange(names[0], max)),
        }
    }

    fn flag(&self, names: Names) -> Result<bool, ToolError> {
        let flag = match self.get(names) {
            None => Some(false),
            Some(Value::String(text)) => text.to_ascii_lowercase().parse().ok(),
            Some(value) => value.as_bool(),
        };
        flag.ok_or(ToolError::MustBe(names[0], "a boolean"))
    }

    fn globs(&self) -> Result<Vec<String>, ToolError> {
        let items = match self.get(&["glob"]) {
            None => &[],
            Some(Value::Array(items)) => items.as_slice(),
            Some(item) => std::slice::from_ref(item),
        };
        let globs: Option<_> = items.iter().map(|item| item.as_str().map(str::to_owned)).collect();
        globs.ok_or(ToolError::MustBe("glob", "a string or an array of strings"))
    }

    fn output_mode(&self) -> Result<SearchOutput, ToolError> {
        match self.get(&["output_mode"]).map(Value::as_str) {
            None | Some(Some("content")) => Ok(SearchOutput::Content),
            Some(Some("files_with_matches")) => Ok(SearchOutput::FilesWithMatches),
            Some(Some("count")) => Ok(SearchOutput::Count),
            Some(_) => {
                Err(ToolError::MustBe("output_mode", "content, files_with_matches, or count"))
            }
        }
    }
}
