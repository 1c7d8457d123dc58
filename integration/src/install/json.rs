//! Changes a JSON settings file as a value, and keeps the text of whatever did not change.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Map, Value};

use super::Unmergeable;

pub(crate) type Object = Map<String, Value>;

/// JSON with comments and trailing commas, and nothing looser: no agent reads more than that.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

fn parse(text: &str) -> Result<(CstRootNode, Object), Unmergeable> {
    let root = CstRootNode::parse(text, &SYNTAX).map_err(|error| Unmergeable::Syntax {
        line: error.line_display(),
        cause: error.kind().to_string(),
    })?;
    match root.to_serde_value() {
        None => Ok((root, Object::new())),
        Some(Value::Object(object)) => Ok((root, object)),
        Some(_) => Err(Unmergeable::Shape("the whole file".to_owned(), "an object")),
    }
}

pub(crate) fn read(text: &str) -> Result<Object, Unmergeable> {
    Ok(parse(text)?.1)
}

/// `text` after `change`. A file from which the last setting went becomes empty.
pub(crate) fn edit(
    text: &str,
    change: impl FnOnce(&mut Object) -> Result<(), Unmergeable>,
) -> Result<String, Unmergeable> {
    let (root, old) = parse(text)?;
    let mut new = old.clone();
    change(&mut new)?;
    if new == old {
        return Ok(text.to_owned());
    }
    update_object(&root.object_value_or_set(), &new);
    let edited = root.to_string();
    if read(&edited)? != new {
        return Err(Unmergeable::RepeatedKey);
    }
    let is_bare = edited.split_whitespace().collect::<String>() == "{}";
    Ok(if is_bare { String::new() } else { edited })
}

/// Runs `change` on the object under `key`. The key comes and goes with its content.
pub(crate) fn in_object(
    parent: &mut Object,
    key: &str,
    change: impl FnOnce(&mut Object) -> Result<(), Unmergeable>,
) -> Result<(), Unmergeable> {
    let mut object = match parent.get(key) {
        None | Some(Value::Null) => Object::new(),
        Some(Value::Object(object)) => object.clone(),
        Some(_) => return Err(Unmergeable::Shape(format!("`{key}`"), "an object")),
    };
    let was_empty = object.is_empty();
    change(&mut object)?;
    put_back(parent, key, was_empty, (!object.is_empty()).then_some(object.into()));
    Ok(())
}

/// Like [`in_object`], for an array.
pub(crate) fn in_array(
    parent: &mut Object,
    key: &str,
    change: impl FnOnce(&mut Vec<Value>),
) -> Result<(), Unmergeable> {
    let mut array = match parent.get(key) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(array)) => array.clone(),
        Some(_) => return Err(Unmergeable::Shape(format!("`{key}`"), "an array")),
    };
    let was_empty = array.is_empty();
    change(&mut array);
    put_back(parent, key, was_empty, (!array.is_empty()).then_some(array.into()));
    Ok(())
}

fn put_back(parent: &mut Object, key: &str, was_empty: bool, content: Option<Value>) {
    if content.is_some() || !was_empty {
        set(parent, key, content);
    }
}

pub(crate) fn set(object: &mut Object, key: &str, value: Option<Value>) {
    match value {
        Some(value) => object.insert(key.to_owned(), value),
        None => object.shift_remove(key),
    };
}

fn update_object(node: &CstObject, new: &Object) {
    for property in node.properties() {
        match property.decoded_name().and_then(|name| new.get(&name)) {
            None => property.remove(),
            Some(value) if property.value().is_some_and(|old| update(&old, value)) => {}
            Some(value) => property.set_value(input(value)),
        }
    }
    for (key, value) in new {
        if node.get(key).is_none() {
            node.append(key, input(value));
        }
    }
}

fn update_array(node: &CstArray, new: &[Value]) {
    let old = node.elements();
    let mut surplus = old.len().saturating_sub(new.len());
    let mut placed = 0;
    for element in old {
        if surplus > 0 && element.to_serde_value().as_ref() != new.get(placed) {
            element.remove();
            surplus -= 1;
            continue;
        }
        if !update(&element, &new[placed]) {
            node.insert(placed, input(&new[placed]));
            element.remove();
        }
        placed += 1;
    }
    for value in &new[placed..] {
        node.append(input(value));
    }
}

/// Makes `node` say `new` where it stands, or returns false if it has to be replaced.
fn update(node: &CstNode, new: &Value) -> bool {
    if node.to_serde_value().as_ref() == Some(new) {
        return true;
    }
    match (new, node.as_object(), node.as_array()) {
        (Value::Object(new), Some(object), _) => update_object(&object, new),
        (Value::Array(new), _, Some(array)) => update_array(&array, new),
        _ => return false,
    }
    true
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(object) => CstInputValue::Object(
            object.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
    }
}
