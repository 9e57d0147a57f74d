//! Sorts the paths of a folder or archive into groups that must be read together.

use std::collections::BTreeMap;

/// In a step folder, this file holds what GitHub's service logged before a runner took the job.
const SYSTEM_FILE: &str = "system.txt";

/// `Group` holds the files of one folder, and its step folders if it is a run archive. Files are given as indexes of
/// paths.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) folder: String,
    pub(crate) files: Vec<usize>,
    pub(crate) step_folders: Vec<StepFolder>,
}

/// `StepFolder` describes a folder of a run archive that has one log file for each step of a job.
pub(crate) struct StepFolder {
    pub(super) job_name: String,
    /// The steps' files, in the order in which the steps ran.
    pub(super) steps: Vec<usize>,
    /// The folder's [`SYSTEM_FILE`].
    pub(super) system: Option<usize>,
}

/// Groups `paths` by folder. A step folder is attached to the group of its parent.
pub(crate) fn groups(paths: &[String]) -> Vec<Group> {
    let mut folders: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, path) in paths.iter().enumerate() {
        folders.entry(split_path(path).0).or_default().push(index);
    }
    let title = |index: usize| parse_numbered_name(&paths[index]).map(|(_, title)| title);
    let mut groups: BTreeMap<&str, Group> = BTreeMap::new();
    for (&folder, files) in &folders {
        let (parent, job_name) = split_path(folder);
        let has_job_file = !folder.is_empty()
            && folders.get(parent).is_some_and(|files| files.iter().any(|&file| title(file) == Some(job_name)));
        let has_runner_step = files.iter().any(|&file| matches!(title(file), Some("Set up job" | "Complete job")));
        let mut files = files.clone();
        files.sort_by_key(|&file| &paths[file]);
        if has_job_file || has_runner_step {
            let mut steps: Vec<usize> = files.extract_if(.., |&mut file| title(file).is_some()).collect();
            steps.sort_by_key(|&file| parse_numbered_name(&paths[file]));
            let system = files.extract_if(.., |&mut file| split_path(&paths[file]).1 == SYSTEM_FILE).last();
            if !steps.is_empty() || system.is_some() {
                groups.entry(parent).or_default().step_folders.push(StepFolder {
                    job_name: job_name.to_owned(),
                    steps,
                    system,
                });
            }
        }
        groups.entry(folder).or_default().files = files;
    }
    groups.into_iter().map(|(folder, group)| Group { folder: folder.to_owned(), ..group }).collect()
}

/// Parses the number and the title from a file name such as `3_Run tests.txt`.
pub(super) fn parse_numbered_name(path: &str) -> Option<(i32, &str)> {
    let (number, title) = split_path(path).1.strip_suffix(".txt")?.split_once('_')?;
    // A large number is a date or an id in someone's own naming.
    Some((number.parse().ok().filter(|&number| number < 10_000)?, title))
}

/// Splits a path into its folder and its last part.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
