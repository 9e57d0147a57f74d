//! Translates exit codes into signals, shell conventions and Windows statuses.

use whyred_model::Class;

/// The signals that have the same numbers on Linux and macOS. A shell reports a signal as 128 plus its number.
const SIGNALS: [(i64, &str, Class); 11] = [
    (1, "SIGHUP, a hang-up", Class::Unknown),
    (2, "SIGINT, an interrupt", Class::Unknown),
    (3, "SIGQUIT", Class::Unknown),
    (4, "SIGILL, an illegal instruction", Class::Crash),
    (5, "SIGTRAP, a trap", Class::Crash),
    (6, "SIGABRT, an abort", Class::Crash),
    (8, "SIGFPE, an arithmetic fault", Class::Crash),
    (9, "SIGKILL, a kill, often for lack of memory", Class::Memory),
    (11, "SIGSEGV, a segmentation fault", Class::Crash),
    (13, "SIGPIPE, a closed pipe", Class::Unknown),
    (15, "SIGTERM, a request to stop", Class::Unknown),
];

/// The other exit codes with a conventional meaning, including Windows NTSTATUS values.
const OTHERS: [(u32, &str, Class); 17] = [
    (124, "how timeout(1) reports that time ran out", Class::Timeout),
    (126, "a command that is not executable", Class::Config),
    (127, "a command that was not found", Class::Config),
    (135, "SIGBUS on Linux, a bus error", Class::Crash),
    (9009, "a command that was not found, on Windows", Class::Config),
    (0x8000_0003, "STATUS_BREAKPOINT", Class::Crash),
    (0xC000_0005, "STATUS_ACCESS_VIOLATION", Class::Crash),
    (0xC000_0017, "STATUS_NO_MEMORY", Class::Memory),
    (0xC000_001D, "STATUS_ILLEGAL_INSTRUCTION", Class::Crash),
    (0xC000_0094, "STATUS_INTEGER_DIVIDE_BY_ZERO", Class::Crash),
    (0xC000_00FD, "STATUS_STACK_OVERFLOW", Class::Crash),
    (0xC000_0135, "STATUS_DLL_NOT_FOUND", Class::Dependency),
    (0xC000_0139, "STATUS_ENTRYPOINT_NOT_FOUND", Class::Dependency),
    (0xC000_013A, "STATUS_CONTROL_C_EXIT", Class::Unknown),
    (0xC000_0142, "STATUS_DLL_INIT_FAILED", Class::Crash),
    (0xC000_0374, "STATUS_HEAP_CORRUPTION", Class::Crash),
    (0xC000_0409, "STATUS_STACK_BUFFER_OVERRUN, which an abort also gives", Class::Crash),
];

/// Returns a description of an exit code and the class of failure that it implies, if the code is a known one.
pub(crate) fn meaning(code: i64) -> Option<(String, Class)> {
    // Python reports a signal as its negative.
    let signal = SIGNALS.iter().find(|&&(number, ..)| code == 128 + number || (number > 3 && code == -number));
    if let Some(&(_, name, class)) = signal {
        return Some((name.to_owned(), class));
    }
    // Windows prints a status as signed or unsigned.
    let status = u32::try_from(code).ok().or_else(|| i32::try_from(code).ok().map(i32::cast_unsigned))?;
    let &(_, name, class) = OTHERS.iter().find(|(known, ..)| *known == status)?;
    Some((if status > 0xFFFF { format!("0x{status:08X}, {name}") } else { name.to_owned() }, class))
}

/// Formats an exit code with its meaning, as in `exit code 139 (SIGSEGV, a segmentation fault)`.
pub(super) fn describe(code: i64) -> String {
    meaning(code).map_or_else(|| format!("exit code {code}"), |(meaning, _)| format!("exit code {code} ({meaning})"))
}
