//! Splits job names into words, and recognises the words that are matrix values, such as `linux` or `3.12`.

/// Splits a job's name at spaces and punctuation.
pub(crate) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split([' ', '-', '/', ',', ':', '(', ')', '[', ']', '|']).filter(|word| word.contains(char::is_alphanumeric))
}

/// A dimension in which the jobs of a matrix commonly differ. Two words of one kind are values of one axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ValueKind {
    System,
    Architecture,
    Compiler,
    Library,
    BuildType,
    Sanitizer,
    Accelerator,
    Runtime,
    Browser,
    Database,
    /// A version, a release channel or the number of a shard.
    Version,
}

/// The words of each kind, in lower case.
const VALUE_WORDS: [(ValueKind, &str); 11] = [
    (
        ValueKind::System,
        "linux ubuntu debian fedora centos rhel rocky almalinux alpine archlinux opensuse manylinux musllinux windows win \
         macos macosx mac osx darwin freebsd netbsd openbsd solaris illumos android ios tvos watchos",
    ),
    (
        ValueKind::Architecture,
        "x86 x64 amd64 i386 i686 arm armv armhf aarch ppc ppc64le powerpc s390x riscv mips wasm intel",
    ),
    (ValueKind::Compiler, "gcc g++ clang clang++ llvm msvc mingw icc icx xcode"),
    (ValueKind::Library, "gnu glibc musl"),
    (ValueKind::BuildType, "debug release relwithdebinfo minsizerel"),
    (ValueKind::Sanitizer, "asan tsan msan ubsan"),
    (ValueKind::Accelerator, "cpu gpu tpu cuda rocm opencl vulkan"),
    (ValueKind::Runtime, "node deno bun cpython pypy"),
    (ValueKind::Browser, "chrome chromium firefox safari webkit edge"),
    (ValueKind::Database, "postgres postgresql mysql mariadb sqlite mssql oracle mongodb"),
    (ValueKind::Version, "latest stable beta nightly lts msrv oldest"),
];

/// Returns the kind of matrix value that a word is. Returns `None` for an unknown word, or one that says what a job
/// does rather than where it runs.
pub(crate) fn value_kind(word: &str) -> Option<ValueKind> {
    let word = word.to_lowercase();
    let is_digit = |letter: char| letter.is_ascii_digit();
    // A known word may have a number after it, as `gcc12`, `arm64` and `x86_64` do.
    let is_spelling_of = |known: &str| {
        word.strip_prefix(known)
            .is_some_and(|rest| rest.chars().all(|letter| is_digit(letter) || "._".contains(letter)))
    };
    let known = VALUE_WORDS.iter().find(|(_, words)| words.split(' ').any(is_spelling_of));
    // A digit only in the middle makes an abbreviation, as in `e2e` and `i18n`.
    let is_numbered = word.starts_with(is_digit) || word.trim_end_matches(".x").ends_with(is_digit);
    known.map(|&(kind, _)| kind).or(is_numbered.then_some(ValueKind::Version))
}
