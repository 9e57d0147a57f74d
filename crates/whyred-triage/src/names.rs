//! What a job's name says about its relatives.

use whyred_model::Matrix;

/// The name without its matrix values, which the jobs of one matrix share.
pub(crate) fn family(name: &str) -> String {
    Matrix::of_parts(name).map(|(stem, _)| stem).collect::<Vec<_>>().join(" / ")
}

pub(crate) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split([' ', '-', '/', ',', ':', '(', ')', '[', ']', '|']).filter(|word| word.contains(char::is_alphanumeric))
}
