use std::collections::HashSet;
use std::process::Command;

use toolahead_model::{Evidence, Isolation};

use super::*;

fn listed() -> Vec<String> {
    let SyscallRules { same, varying, absent, denied, privileged } = SyscallRules::built_in();
    let decoded = CALLS.iter().flat_map(|(names, ..)| names.iter().map(|name| (*name).to_owned()));
    [same, varying, absent, denied, privileged].into_iter().flatten().chain(decoded).collect()
}

#[test]
fn every_call_that_the_kernel_headers_know_is_in_the_table() {
    let macros = ["-dM", "-E", "-x", "c", "-include", "asm/unistd.h", "/dev/null"];
    let macros =
        String::from_utf8(Command::new("cc").args(macros).output().unwrap().stdout).unwrap();
    let in_headers =
        macros.lines().filter_map(|line| line.split(' ').nth(1)?.strip_prefix("__NR_"));
    let in_headers: Vec<&str> = in_headers.collect();
    assert!(in_headers.len() > 250, "the headers name only {} calls", in_headers.len());

    let listed: HashSet<String> = listed().into_iter().collect();
    let known = in_headers.into_iter().chain(Sysno::iter().map(|call| call.name()));
    // The generic table counts its own entries, and numbers the calls of 32-bit machines too.
    let is_call = |name: &&str| {
        !["syscalls", "arch_specific_syscall"].contains(name)
            && !name.ends_with("time64")
            && !name.ends_with("adjtime64")
    };
    let missing: Vec<&str> = known.filter(is_call).filter(|name| !listed.contains(*name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn no_call_is_listed_twice() {
    let mut seen = HashSet::new();
    let twice: Vec<String> =
        listed().into_iter().filter(|name| !seen.insert(name.clone())).collect();
    assert_eq!(twice, [""; 0]);
}

#[test]
fn a_call_passes_only_if_a_list_says_so() {
    let (isolation, view) = (Isolation::Strict, ViewKind::Overlay);
    let table = Table::new(&Host { isolation, view, evidence: Evidence::Traced, landlock_abi: 9 });
    let operation = |call: Sysno| table.get(call.id() as u64).map(|entry| entry.operation);
    assert_eq!(operation(Sysno::read), None);
    assert_eq!(operation(Sysno::mount), Some(Operation::Denied));
    assert_eq!(operation(Sysno::clone3), Some(Operation::Absent));
}
