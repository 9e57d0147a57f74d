//! Picks the files of folders by a pattern, and groups those whose paths give the same fields.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use whyred_formats::Folder;
use whyred_ingester::{FileProblem, PathPattern, facts_from_fields};

use super::Selection;
use crate::input::{Content, Input, InputGroup};

/// Lists the files below `folders` that match `pattern`. Fails if there is none.
///
/// Files with the same fields stay together as a folder, so that an unpacked run archive keeps its layout.
pub(crate) fn from_pattern(folders: &[PathBuf], pattern: &str) -> Result<Selection> {
    let pattern = PathPattern::new(pattern).map_err(|why| anyhow!("--pattern: {why}"))?;
    let mut selection = Selection::default();
    let mut example = None;
    for root in folders {
        let name = root.display().to_string();
        ensure!(
            root.as_os_str() != "-" && root.metadata().with_context(|| format!("cannot read {name}"))?.is_dir(),
            "--pattern matches the paths below a folder, and {name} is no folder; unpack an archive first"
        );
        let Folder { files, unreadable } = Folder::list(root);
        selection.failed.extend(unreadable.into_iter().map(|(name, reason)| FileProblem { name, reason }));
        let mut by_fields: IndexMap<_, Folder> = IndexMap::new();
        for file in files {
            let problem = |reason| FileProblem { name: file.path.display().to_string(), reason };
            match pattern.fields(&file.relative) {
                None => {
                    selection.unmatched.push(problem("its path does not match the pattern".to_owned()));
                    example.get_or_insert(file.relative);
                }
                Some(fields) if let Err(why) = facts_from_fields(&fields) => selection.failed.push(problem(why)),
                Some(fields) => by_fields.entry(fields).or_default().files.push(file),
            }
        }
        for (fields, folder) in by_fields {
            let input = Input { name: name.clone(), origin: None, content: Content::Folder(folder) };
            selection.groups.push(InputGroup { fields, workflows: None, inputs: vec![input] });
        }
    }
    if selection.groups.is_empty() && selection.failed.is_empty() {
        let Some(example) = example else { bail!("--pattern: there are no files to match") };
        bail!("--pattern matches no file; it is tried on each path below the folder, such as `{example}`");
    }
    Ok(selection)
}
