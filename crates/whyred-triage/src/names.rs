//! What a job's name says about its relatives.

pub(crate) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split([' ', '-', '/', ',', ':', '(', ')', '[', ']', '|']).filter(|word| word.contains(char::is_alphanumeric))
}
