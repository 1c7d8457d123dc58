//! `[helpers.NAME]`: a daemon of which a run gets its own.

use toolahead_profiles::Helper;

use super::paths;
use super::reader::{Named, Reader, number};

const KEYS: [&str; 8] =
    ["daemons", "clients", "except", "address", "ports", "state", "announces", "remedy"];

pub fn helper(reader: &mut Reader, entry: &Named) -> Helper {
    let (table, place) = (entry.table, format!("[helpers.{}]", entry.name));
    reader.check_keys(table, &format!("in {place}"), &KEYS);
    for key in ["daemons", "clients"].into_iter().filter(|key| table.get(*key).is_none()) {
        let message = format!("{place} has no `{key}`; add {key} = [\"PROGRAM ARGUMENTS*\"]");
        reader.error::<()>(entry.at.clone(), message);
    }
    let mut list = |key: &str, fault: fn(&str) -> Option<&'static str>| {
        let texts = reader.strings(table, key).into_iter();
        let usable = texts.filter_map(|(text, at)| match fault(text) {
            Some(fix) => reader.error(at, format!("\"{text}\" in `{key}` cannot be used: {fix}")),
            None => Some(text.to_owned()),
        });
        usable.collect()
    };
    Helper {
        name: entry.name.to_owned(),
        daemons: list("daemons", command_fault),
        clients: list("clients", command_fault),
        except: list("except", |_| None),
        address: list("address", |text| paths::fault(text, "address")),
        state: list("state", |text| paths::fault(text, "state")),
        announces: list("announces", |_| None),
        ports: ports(reader, entry),
        lists_processes: false,
        remedy: (table.get("remedy").and_then(|value| reader.string(value, "remedy")))
            .unwrap_or_default()
            .to_owned(),
    }
}

fn command_fault(text: &str) -> Option<&'static str> {
    let program = text.split(' ').next().unwrap_or_default();
    (program.starts_with(['*', '?']) || program.contains('/'))
        .then_some("begin it with the program's file name, without its folder")
}

fn ports(reader: &mut Reader, entry: &Named) -> Vec<String> {
    let wanted = "an array of whole numbers from 1 to 65535";
    let Some(value) = entry.table.get("ports") else { return Vec::new() };
    let items = value.get_ref().as_array().or_else(|| reader.mistyped(value, "ports", wanted));
    let ports = items.into_iter().flat_map(|items| items.iter()).filter_map(|item| {
        let port = number(item).filter(|it| (1.0..=65535.0).contains(it) && it.fract() == 0.0);
        port.or_else(|| reader.error(item.span(), format!("`ports` must be {wanted}")))
    });
    ports.map(|port| port.to_string()).collect()
}
