//! Builds logs and the containers that they come in, and picks replies apart.

use std::io::{Cursor, Write};

use serde_json::Value;
use zip::write::SimpleFileOptions;

pub(crate) const PAGE_PLAIN: &str = include_str!("../fixtures/page-plain.txt");
pub(crate) const PAGE_TABLE: &str = include_str!("../fixtures/page-table.txt");
pub(crate) const GH_VIEW: &str = include_str!("../fixtures/gh-view.txt");

pub(crate) const EXIT_1: &str = "##[error]Process completed with exit code 1.";

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

/// One field of each item of a list.
pub(crate) fn strings<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    list(items).iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// Gives each line a time, a second after the one before. `start` is a minute such as `2026-03-03T14:05`.
pub(crate) fn stamped(start: &str, text: &str) -> String {
    text.lines().enumerate().map(|(index, line)| format!("{start}:{:02}.{index:07}Z {line}\n", index.min(59))).collect()
}

/// A job's steps, each with its name and its lines. The one that runs the tests prints `output`.
pub(crate) fn steps(name: &str, output: &str) -> [(&'static str, String); 3] {
    [
        ("Set up job", format!("Current runner version: '2.330.0'\nComplete job name: {name}\n")),
        (
            "Run the tests",
            format!(
                "##[group]Run make test\n\x1b[36;1mmake test\x1b[0m\nshell: bash -e {{0}}\n##[endgroup]\n{output}\n"
            ),
        ),
        ("Complete job", "Cleaning up orphan processes\n".to_owned()),
    ]
}

/// A whole job log. `output` starts at line 7.
pub(crate) fn job_log(start: &str, name: &str, output: &str) -> String {
    format!("\u{feff}{}", stamped(start, &steps(name, output).map(|(_, text)| text).concat()))
}

/// The lines of [`job_log`], each with its step's number and name.
pub(crate) fn by_step(start: &str, name: &str, output: &str) -> Vec<(usize, &'static str, String)> {
    let steps = steps(name, output);
    let owners = (1..).zip(&steps).flat_map(|(number, (step, text))| text.lines().map(move |_| (number, *step)));
    owners
        .zip(job_log(start, name, output).split_inclusive('\n'))
        .map(|((number, step), line)| (number, step, line.to_owned()))
        .collect()
}

/// As `gh run view --log` prints a job.
pub(crate) fn gh_rows(start: &str, name: &str, output: &str) -> String {
    by_step(start, name, output)
        .iter()
        .map(|(_, step, line)| format!("{name}\t{step}\t{}", line.replace('\x1b', "^[")))
        .collect()
}

/// A job's files in a run archive. Those of its steps are stamped a microsecond later.
pub(crate) fn archived(ordinal: usize, start: &str, name: &str, output: &str) -> Vec<(String, Vec<u8>)> {
    let folder = name.replace('/', "_");
    let mut files = vec![(format!("{ordinal}_{folder}.txt"), job_log(start, name, output).into_bytes())];
    for (number, step, line) in by_step(start, name, output) {
        let path = format!("{folder}/{number}_{step}.txt");
        if files.last().unwrap().0 != path {
            files.push((path, Vec::new()));
        }
        files.last_mut().unwrap().1.extend(line.replacen(".000000", ".000001", 1).bytes());
    }
    files
}

pub(crate) fn zipped(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in files {
        zip.start_file(path.as_ref(), SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        zip.write_all(content.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub(crate) fn gzipped(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// As Notepad and PowerShell save text: UTF-16 with a BOM, and CRLF.
pub(crate) fn saved_on_windows(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn noise(length: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(11);
    (0..length).map(|_| rng.u8(..)).collect()
}

/// A log of about `length` bytes in which no line repeats.
pub(crate) fn long_log(tag: &str, length: usize) -> String {
    (0..length / 80)
        .map(|index| format!("2026-03-03T14:05:00.{index:07}Z {tag} line {index:07} of a log that goes on and on\n"))
        .collect()
}
