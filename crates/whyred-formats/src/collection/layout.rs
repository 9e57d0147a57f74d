//! Sorts the paths of a folder or zip into groups that must be read together.

use std::collections::BTreeMap;

pub(super) const SYSTEM_FILE: &str = "system.txt";

/// One folder's files, with the step folders inside it if it is a run archive. Files are indexes of paths.
#[derive(Default)]
pub(super) struct Group {
    pub(super) folder: String,
    pub(super) files: Vec<usize>,
    pub(super) step_folders: Vec<StepFolder>,
}

pub(super) struct StepFolder {
    pub(super) job_name: String,
    /// In the order of the steps.
    pub(super) steps: Vec<usize>,
    pub(super) system: Option<usize>,
}

pub(super) fn groups(paths: &[String]) -> Vec<Group> {
    let mut folders: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, path) in paths.iter().enumerate() {
        folders.entry(split(path).0).or_default().push(index);
    }
    let title = |index: usize| numbered(&paths[index]).map(|(_, title)| title);
    let mut groups: BTreeMap<&str, Group> = BTreeMap::new();
    for (&folder, files) in &folders {
        let (parent, job_name) = split(folder);
        let has_job_file = !folder.is_empty()
            && folders.get(parent).is_some_and(|files| files.iter().any(|&file| title(file) == Some(job_name)));
        let has_runner_step = files.iter().any(|&file| matches!(title(file), Some("Set up job" | "Complete job")));
        let mut files = files.clone();
        files.sort_by_key(|&file| &paths[file]);
        if has_job_file || has_runner_step {
            let mut steps: Vec<usize> = files.extract_if(.., |&mut file| title(file).is_some()).collect();
            steps.sort_by_key(|&file| numbered(&paths[file]));
            let system = files.extract_if(.., |&mut file| split(&paths[file]).1 == SYSTEM_FILE).last();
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

/// The number and the title of a file named like `3_Run tests.txt`.
pub(super) fn numbered(path: &str) -> Option<(i32, &str)> {
    let (number, title) = split(path).1.strip_suffix(".txt")?.split_once('_')?;
    // A large number is a date or an id in someone's own naming.
    Some((number.parse().ok().filter(|&number| number < 10_000)?, title))
}

/// The folder and the last part.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
