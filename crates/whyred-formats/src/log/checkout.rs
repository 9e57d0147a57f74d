//! Extracts the repository, branch, pull request and commit from the output of `actions/checkout`.

use whyred_model::Facts;

/// `CheckoutParser` follows a log's checkout steps until it has seen the first checkout of the run's own repository.
#[derive(Clone, Default)]
pub(super) struct CheckoutParser {
    facts: Facts,
    state: State,
}

/// `State` says how far the parser has come.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// No checkout has started.
    #[default]
    Waiting,
    /// A checkout is in progress.
    Syncing,
    /// The next line is the commit that was checked out.
    ShaIsNext,
    Done,
}

impl CheckoutParser {
    /// Takes the body of the log's next line.
    pub(super) fn read(&mut self, body: &[u8]) {
        const SYNCING: &str = "Syncing repository: ";
        if self.state == State::Done || (self.state == State::Waiting && !body.starts_with(SYNCING.as_bytes())) {
            return;
        }
        let text = str::from_utf8(body).unwrap_or_default().trim();
        if self.state == State::ShaIsNext {
            let sha = Some(text.trim_matches('\'')).filter(|sha| is_sha(sha)).map(str::to_owned);
            // If the pull request's head is already known, this commit is its merge with the base.
            if self.facts.sha.is_some() {
                self.facts.merge_sha = sha;
            } else {
                self.facts.sha = sha;
            }
            self.state = State::Done;
        } else if let Some(repo) = text.strip_prefix(SYNCING) {
            self.facts = Facts::default();
            self.facts.repo = repo.split(' ').next().map(str::to_owned);
            self.state = State::Syncing;
        } else if let Some(folder) = text.strip_prefix("Working directory is ") {
            if self.is_other_repo(folder.trim_matches('\'')) {
                *self = Self::default();
            }
        } else if text.starts_with("[command]") {
            self.read_command(text);
        } else if let Some(subject) = text.strip_prefix("HEAD is now at ")
            && let [_, "Merge", head, "into", _] = subject.split(' ').collect::<Vec<_>>()[..]
            && self.facts.pr.is_some()
            && is_sha(head)
        {
            self.facts.sha = Some(head.to_owned());
        } else if text.starts_with("##[group]Run ") {
            self.state = State::Done;
        }
    }

    /// Writes the repository, branch, pull request and commits into `facts`.
    pub(super) fn finish(self, facts: &mut Facts) {
        facts.repo = self.facts.repo;
        facts.branch = self.facts.branch;
        facts.pr = self.facts.pr;
        facts.sha = self.facts.sha;
        facts.merge_sha = self.facts.merge_sha;
    }

    fn read_command(&mut self, command: &str) {
        if command.contains(" log -1 --format=") {
            self.state = State::ShaIsNext;
        } else if command.contains(" fetch ") || command.contains(" checkout --progress ") {
            // Both commands end with the ref. If the fetch fails, no checkout follows.
            let target = command.rsplit([' ', ':']).next().unwrap_or_default();
            apply_ref(target, &mut self.facts);
        }
    }

    /// Returns true if the repository being checked out is not the run's own. The workspace `…/NAME/NAME` in `folder`
    /// is always named after the run's own repository.
    fn is_other_repo(&self, folder: &str) -> bool {
        let parts: Vec<&str> = folder.split(['/', '\\']).collect();
        let workspace =
            parts.windows(3).find(|parts| ["work", "_work", "__w", "a"].contains(&parts[0]) && parts[1] == parts[2]);
        let name = self.facts.repo.as_deref().and_then(|repo| repo.rsplit('/').next());
        workspace.zip(name).is_some_and(|(workspace, name)| !workspace[1].eq_ignore_ascii_case(name))
    }
}

/// Sets the branch or the pull request in `facts` from a Git ref.
pub(super) fn apply_ref(git_ref: &str, facts: &mut Facts) {
    let path = git_ref.strip_prefix("refs/remotes/").or_else(|| git_ref.strip_prefix("refs/"));
    match path.and_then(|path| path.split_once('/')) {
        Some(("pull", rest)) => facts.pr = rest.split('/').next().and_then(|number| number.parse().ok()),
        Some(("origin" | "heads", branch)) if !branch.ends_with('*') => facts.branch = Some(branch.to_owned()),
        _ => {}
    }
}

fn is_sha(text: &str) -> bool {
    text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
