//! The seccomp filter: it stops the calls of the table for the tracer, which decides by their registers.

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::job::{Failure, Step};
use crate::trace::{
    Entry, Layout, Operation, PathArgument, Stub, Table, Tracee, WRITING_FLAGS, When,
};

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
pub const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

pub fn compile(table: &Table) -> Result<BpfProgram, Failure> {
    let stopped = table.entries().filter(|(_, entry)| entry.operation != Operation::Absent);
    let main = build(stopped.map(|(number, entry)| (number, entry.when)), SeccompAction::Trace(0))?;
    let absent = table.entries().filter(|(_, entry)| entry.operation == Operation::Absent);
    let mut program = before(absent.map(|(number, _)| number));
    program.extend(main);
    Ok(program)
}

/// A container's own filter refuses some of the calls that we deny, and its errors outrank our
/// stops. A caller outside it would have succeeded, so these raise SIGSYS, which outranks both.
pub fn compile_traps(table: &Table) -> Result<BpfProgram, Failure> {
    let denied = table.entries().filter_map(|(number, entry)| Some((number, entry.denied()?)));
    build(denied, SeccompAction::Trap)
}

/// Turns the stops of calls that only read into notifications, which outrank them.
pub fn compile_notifications(table: &Table) -> Result<BpfProgram, Failure> {
    let reading = table.entries().filter_map(|(number, entry)| Some((number, notified(entry)?)));
    build(reading, SeccompAction::Trace(0)).map(notify_instead)
}

fn notified(entry: Entry) -> Option<When> {
    match entry.operation {
        // It matters who takes the status of an output: the C library, or the program.
        Operation::Status(PathArgument { descriptor: Some(index), .. }, Layout::Stat)
            if Tracee::RETURN_ADDRESS_TAKES_A_STOP =>
        {
            Some(When::NoneOf(index, &[1, 2]))
        }
        _ => entry.only_reads(),
    }
}

/// Puts a notification in the place of each stop. seccompiler has no such action.
pub fn notify_instead(mut program: BpfProgram) -> BpfProgram {
    for step in &mut program {
        if (u32::from(step.code), step.k) == (libc::BPF_RET, libc::SECCOMP_RET_TRACE) {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    program
}

/// Lets the stub's own calls pass `program`: an `fstat`, and if `has_namespaces`, a lock that does not
/// wait, a listing and an open to read. In a shadow those would reach live files.
pub fn open_to_the_stub(program: BpfProgram, has_namespaces: bool) -> BpfProgram {
    use std::mem::offset_of;

    use libc::seccomp_data as Data;

    let (position, arguments) = (offset_of!(Data, instruction_pointer), offset_of!(Data, args));
    let equals = |field: usize, value: u32| (field, u32::MAX, value);
    // The number comes first, or the kernel could not cache the verdict on all other calls.
    let call = |number: libc::c_long, from: u64, argument: Option<(usize, u32, u32)>| {
        let tests = [
            equals(offset_of!(Data, nr), number as u32),
            equals(offset_of!(Data, arch), ARCHITECTURE),
            equals(position, from as u32),
            equals(position + 4, (from >> 32) as u32),
        ];
        tests.into_iter().chain(argument).collect::<Vec<_>>()
    };
    let mut calls = vec![call(libc::SYS_fstat, Stub::own_fstats(), None)];
    if has_namespaces {
        let locks = equals(arguments + 8, libc::F_SETLK as u32);
        calls.push(call(libc::SYS_fcntl, Stub::passed_calls(), Some(locks)));
        calls.push(call(libc::SYS_getdents64, Stub::passed_calls(), None));
        let reads = (arguments + 16, WRITING_FLAGS as u32, 0);
        calls.push(call(libc::SYS_openat, Stub::passed_calls(), Some(reads)));
    }
    let mut steps = Vec::new();
    for tests in calls {
        for (index, (field, mask, value)) in tests.iter().enumerate() {
            let rest = 3 * (tests.len() - index) as u8 - 2;
            steps.extend([
                load(*field),
                instruction(libc::BPF_ALU | libc::BPF_AND, 0, *mask),
                instruction(libc::BPF_JMP | libc::BPF_JEQ, rest, *value),
            ]);
        }
        steps.push(instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    }
    steps.into_iter().chain(program).collect()
}

/// A test that fails skips `jf` instructions.
pub fn instruction(code: u32, jf: u8, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf, k }
}

pub fn load(field: usize) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, field as u32)
}

fn build(
    calls: impl Iterator<Item = (u32, When)>,
    action: SeccompAction,
) -> Result<BpfProgram, Failure> {
    let rules =
        |when| conditions(when)?.into_iter().map(SeccompRule::new).collect::<Result<_, _>>();
    calls
        .map(|(number, when)| Ok((i64::from(number), rules(when)?)))
        .collect::<Result<_, _>>()
        .and_then(|rules| {
            let architecture = std::env::consts::ARCH.try_into()?;
            SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?.try_into()
        })
        .step("build the seccomp filter")
}

/// A filter of seccompiler's has one action, so the others are a few instructions before it.
fn before(absent: impl Iterator<Item = u32>) -> BpfProgram {
    let tests = absent.map(|number| (libc::BPF_JEQ, number, ABSENT));
    let steps = tests
        .chain([(libc::BPF_JGE, Table::first_unknown(), libc::SECCOMP_RET_TRACE)])
        .flat_map(|(test, number, action)| {
            [instruction(libc::BPF_JMP | test, 1, number), instruction(libc::BPF_RET, 0, action)]
        });
    [load(0)].into_iter().chain(steps).collect()
}

/// Lists of conditions, of which any one list stops the call; none means always.
fn conditions(when: When) -> Result<Vec<Vec<SeccompCondition>>, BackendError> {
    let test = |index, operator, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value)
    };
    let alone = |condition: Result<SeccompCondition, _>| Ok(vec![condition?]);
    match when {
        When::Always => Ok(Vec::new()),
        When::OneOf(index, values) => {
            values.iter().map(|value| alone(test(index, SeccompCmpOp::Eq, *value as u64))).collect()
        }
        When::NoneOf(index, values) => {
            let all = values.iter().map(|value| test(index, SeccompCmpOp::Ne, *value as u64));
            Ok(vec![all.collect::<Result<_, _>>()?])
        }
        When::AnyBit(index, mask) => {
            let bits = (0..32).map(|bit| 1 << bit).filter(|bit| u64::from(mask) & bit != 0);
            bits.map(|bit| alone(test(index, SeccompCmpOp::MaskedEq(bit), bit))).collect()
        }
        When::NoBit(index, mask) => {
            Ok(vec![alone(test(index, SeccompCmpOp::MaskedEq(mask as u64), 0))?])
        }
        When::Pointer(index) => Ok(vec![alone(SeccompCondition::new(
            index,
            SeccompCmpArgLen::Qword,
            SeccompCmpOp::Ne,
            0,
        ))?]),
        When::Either(one, other) => Ok([conditions(*one)?, conditions(*other)?].concat()),
        When::Both(one, other) => {
            let (ones, others) = (conditions(*one)?, conditions(*other)?);
            Ok(ones
                .iter()
                .flat_map(|one| others.iter().map(move |it| [&one[..], it].concat()))
                .collect())
        }
    }
}
